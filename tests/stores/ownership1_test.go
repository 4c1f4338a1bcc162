package stores

import (
	"encoding/hex"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	. "github.com/caddya2a/caddy-a2a/tests/harness"
	"github.com/caddya2a/caddy-a2a/tests/testkit"
)

// Commit 16fcd6c wrote the ownership in testdata, with the config of googleSite.
// Google's account 1 made the task "full" with the issuer spelled as a URL, and
// "bare" with the host name alone. Account 2 made "other". Each task has a context
// of the same id, and all are kept for 100 years. The Redis file lists each key
// with its value in hexadecimal.

const googleURL, googleHost = "https://accounts.google.com", "accounts.google.com"

func googleSite(a *Agent, issuer *testkit.Issuer, store, retention string) string {
	return Site(a.Address, "card http://"+a.Address+"\nname agent\nisolate_tasks "+retention+"\nstore "+store+`
		bearer google {
			jwks_url `+issuer.URL+`/keys
			issuer `+googleURL+` `+googleHost+`
			audience `+testkit.Audience+`
		}`)
}

// namingAgent knows every task, and names a new one after the message's text.
func namingAgent(t *testing.T) *Agent {
	a := GoAgent(t)
	task := func(id string) Fields {
		return Fields{"id": id, "contextId": id, "status": Fields{"state": "TASK_STATE_COMPLETED"}}
	}
	a.SetScript(func(w http.ResponseWriter, r *http.Request) {
		call := ReadCall(r)
		result := task(call.Params.ID)
		switch call.Method {
		case "SendMessage":
			result = Fields{"task": task(call.Params.Message.Parts[0].Text)}
		case "ListTasks":
			result = Fields{"tasks": []Fields{task("full"), task("bare"), task("other")}}
		}
		_, _ = io.WriteString(w, ToJSON(Fields{"jsonrpc": "2.0", "id": call.ID, "result": result}))
	})
	return a
}

// version1Stores each restore testdata, and return the store's location.
var version1Stores = map[string]func(*testing.T) string{"file": version1File, "redis": version1Redis}

func version1File(t *testing.T) string  { return restoreFile(t, "ownership-1") }
func version1Redis(t *testing.T) string { return restoreRedis(t, "ownership-1") }

func restoreFile(t *testing.T, name string) string {
	return WriteFile(t, Read(t, "tests/testdata/"+name+".db"))
}

// restoreRedis gives each key a TTL, as it had.
func restoreRedis(t *testing.T, name string) string {
	address := testkit.StartRedis(t).Address
	client := redisClient(t, address)
	for line := range strings.Lines(Read(t, "tests/testdata/"+name+".redis")) {
		key, digits, _ := strings.Cut(strings.TrimSpace(line), " ")
		value, err := hex.DecodeString(digits)
		Must(t, err)
		if strings.Contains(key, ":index:") {
			Must(t, client.ZAdd(t.Context(), key, redis.Z{Member: value}).Err())
		} else {
			Must(t, client.Set(t.Context(), key, value, 0).Err())
		}
		Must(t, client.Expire(t.Context(), key, time.Hour).Err())
	}
	return "redis://" + address
}

func TestTasksStoredUnderEitherSpellingStayReachable(t *testing.T) {
	t.Parallel()
	for name, restore := range version1Stores {
		t.Run(name, func(t *testing.T) {
			a, issuer := namingAgent(t), testkit.NewIssuer(t)
			// With a longer retention, the first use renews each record.
			c := NewCaddy(t).Start(googleSite(a, issuer, restore(t), "73000d"))
			as := func(account, iss string) []string {
				return Bearer(issuer.Token(t, testkit.Claims{"sub": account, "iss": iss}))
			}
			c.RPC("SendMessage", SendParams("new", `,"referenceTaskIds":["full","bare"],"contextId":"new"`, ""), as("1", googleHost)...).Expect(t, 200, "COMPLETED")
			for _, iss := range []string{googleURL, googleHost} {
				c.RPC("ListTasks", "{}", as("1", iss)...).Expect(t, 200, `"full"`, `"bare"`, `"new"`, `"totalSize":3`)
				c.RPC("GetTask", `{"id":"other"}`, as("2", iss)...).Expect(t, 200, "COMPLETED")
				for _, id := range []string{"full", "bare", "new"} {
					inContext := SendParams(id, `,"contextId":"`+id+`"`, "")
					c.RPC("GetTask", `{"id":"`+id+`"}`, as("1", iss)...).Expect(t, 200, "COMPLETED")
					c.RPC("SendMessage", inContext, as("1", iss)...).Expect(t, 200, "COMPLETED")
					a.Untouched(t, func() {
						c.RPC("GetTask", `{"id":"`+id+`"}`, as("2", iss)...).Expect(t, 200, "TASK_NOT_FOUND")
						c.RPC("SendMessage", inContext, as("2", iss)...).Expect(t, 200, "TASK_NOT_FOUND")
					})
				}
			}
		})
	}
}
