package bridge

import (
	"errors"
	"strconv"

	"github.com/caddya2a/caddy-a2a/protocol"
)

// This file performs the operations on push notification configs.

// maxConfigPages bounds the work of one call.
const maxConfigPages = 100

// webhook writes the members that say where and how to notify.
func (t *translator) webhook(v value) {
	o := t.object("pushNotificationConfig", v, "id", "url", "token", "authentication")
	t.require("url", o.get("url"))
	t.text("id", o.get("id"))
	t.text("url", o.get("url"))
	t.text("token", o.get("token"))
	if !o.get("authentication").given() {
		return
	}
	auth := t.object("authentication", o.get("authentication"), "scheme", "schemes", "credentials")
	// 0.3 lists the schemes that the webhook supports, and 1.0 names the one to use.
	scheme := auth.get("scheme")
	t.each("schemes", auth.get("schemes"), func(listed value) { scheme = scheme.or(listed) })
	t.open("authentication")
	if t.to == protocol.V1 {
		t.text("scheme", scheme)
	} else {
		t.literal("schemes", "[")
		if !scheme.blank() {
			t.stringValue("scheme", scheme)
		}
		t.write("]")
	}
	t.text("credentials", auth.get("credentials"))
	t.close()
}

// webhookOf returns the object in a config that has its id and URL. 0.3 nests it.
func (t *translator) webhookOf(config value) value {
	o := t.object("config", config, "pushNotificationConfig")
	return o.get("pushNotificationConfig").or(config)
}

// configMembers writes the members of a config of the call's task.
func (t *translator) configMembers(config value) {
	t.string("taskId", t.call.TaskID)
	if t.to == protocol.V03 {
		t.open("pushNotificationConfig")
		defer t.close()
	}
	t.webhook(t.webhookOf(config))
}

func (t *translator) config(config value) {
	t.write("{")
	t.configMembers(config)
	t.close()
}

// configAddress writes the parameters that name the call's task, and one of its
// configs unless id is empty.
func (t *translator) configAddress(id string) {
	if t.to == protocol.V03 {
		t.taskID()
		t.string("pushNotificationConfigId", id)
	} else {
		t.string("taskId", t.call.TaskID)
		t.string("id", id)
	}
}

// askedConfig returns the id of the config that the client names, or "".
func (x *exchange) askedConfig(params value) (string, *protocol.Error) {
	t := x.forAgent()
	o := t.object("params", params, "id", "pushNotificationConfigId", "metadata")
	t.metadata03(o.get("metadata"))
	field := "id"
	if t.from == protocol.V03 { // where that is the task's
		field = "pushNotificationConfigId"
	}
	if t.from == protocol.V1 || x.call.Operation == protocol.DeletePushConfig {
		t.require(field, o.get(field))
	}
	id := t.scalar(field, o.get(field))
	return id, t.failure()
}

// isConfig reports whether a config of the agent's can be the one with an id.
func (x *exchange) isConfig(config value, id string) bool {
	t := x.forClient() // a config that is unreadable fails when it is translated
	o := t.object("config", t.webhookOf(config), "id")
	own := t.scalar("id", o.get("id"))
	return id == "" || own == "" || own == id
}

func (x *exchange) createPushConfig(params value) *protocol.Error {
	return x.relay(func(t *translator) {
		if len(x.call.Webhooks) > 1 {
			t.fail("url", "is given more than once")
		}
		if t.writesProto03() {
			t.newConfigInProto03(params)
		} else {
			t.configMembers(params)
		}
	}, (*translator).config)
}

// newConfigInProto03 writes the members of a CreateTaskPushNotificationConfigRequest.
func (t *translator) newConfigInProto03(config value) {
	webhook := t.webhookOf(config)
	o := t.object("config", webhook, "id")
	t.string("parent", "tasks/"+t.call.TaskID)
	t.text("configId", o.get("id"))
	t.open("config")
	t.open("pushNotificationConfig")
	t.webhook(webhook)
	t.write("}}")
}

func (x *exchange) deletePushConfig(params value) *protocol.Error {
	id, err := x.askedConfig(params)
	if err != nil {
		return err
	}
	return x.relay(func(t *translator) { t.configAddress(id) }, func(t *translator, _ value) {
		if t.to == protocol.V03 {
			t.write("null")
		} else {
			t.write("{}")
		}
	})
}

// getPushConfig searches the task's configs where one call does not do: 0.3 lets a
// client name none to get the first, and some 0.3 agents always give the first.
func (x *exchange) getPushConfig(params value) *protocol.Error {
	id, err := x.askedConfig(params)
	replyIfAsked := func(config value) *protocol.Error {
		if x.replied || !x.isConfig(config, id) {
			return nil
		}
		return x.reply(config, (*translator).config)
	}
	if err == nil && id != "" {
		err = x.ask(protocol.GetPushConfig, func(t *translator) { t.configAddress(id) }, replyIfAsked)
	}
	if err == nil && !x.replied {
		err = x.eachConfig(replyIfAsked)
	}
	if err == nil && !x.replied {
		return &protocol.Error{Reason: protocol.TaskNotFound, Message: "the task has no such push notification config", FromAgent: true}
	}
	return err
}

// eachConfig visits the configs of the call's task on all of the agent's pages,
// until the client has had a reply.
func (x *exchange) eachConfig(visit func(config value) *protocol.Error) *protocol.Error {
	token := ""
	for range maxConfigPages {
		err := x.ask(protocol.ListPushConfigs, func(t *translator) {
			t.configAddress("")
			t.string("pageToken", token)
		}, func(result value) (failure *protocol.Error) {
			t := x.forClient()
			configs, next := t.configPage(result)
			token = t.scalar("nextPageToken", next)
			t.each("configs", configs, func(config value) {
				if failure == nil {
					failure = visit(config)
				}
			})
			if failure != nil {
				return failure
			}
			return t.failure()
		})
		if err != nil || token == "" || x.replied {
			return err
		}
	}
	return protocol.Unreadable(errors.New("the list of configs has too many pages"))
}

// configPage reads a list of configs. In 0.3 it is a bare array.
func (t *translator) configPage(result value) (configs, nextToken value) {
	if result.kind() == '[' {
		return result, nil
	}
	o := t.object("result", result, "configs", "nextPageToken")
	return o.get("configs"), o.get("nextPageToken")
}

func (x *exchange) listPushConfigs(params value) *protocol.Error {
	t := x.forAgent()
	o := t.object("params", params, "pageSize", "pageToken", "metadata")
	t.metadata03(o.get("metadata"))
	size, _ := t.integer("pageSize", o.get("pageSize"))
	if size < 0 {
		t.fail("pageSize", "must not be negative")
	}
	token := t.scalar("pageToken", o.get("pageToken"))
	switch {
	case t.err != nil:
		return t.failure()
	case x.call.Version == protocol.V03:
		return x.listConfigRange(0, 0)
	case x.agentVersion == protocol.V03:
		// 0.3 has no pages, so they are cut here, and a token is a position.
		first, err := strconv.ParseUint(token, 10, 31)
		if err != nil && token != "" {
			t.fail("pageToken", "is not from an earlier page")
			return t.failure()
		}
		return x.listConfigRange(int(first), size)
	}
	return x.relay(func(t *translator) {
		t.configAddress("")
		t.string("pageToken", token)
		if size > 0 {
			t.number("pageSize", size)
		}
	}, func(t *translator, result value) {
		configs, next := t.configPage(result)
		t.write("{")
		t.requiredList("configs", configs, 0, (*translator).config)
		t.text("nextPageToken", next)
		t.close()
	})
}

// listConfigRange replies with size of the task's configs, from a position on. A
// size of 0 means all.
func (x *exchange) listConfigRange(first, size int) *protocol.Error {
	t := x.forClient()
	defer t.out.Release()
	if t.to == protocol.V1 {
		t.write(`{"configs":`)
	}
	t.write("[")
	seen := 0
	err := x.eachConfig(func(config value) *protocol.Error {
		if seen++; seen > first && (size == 0 || seen <= first+size) {
			t.comma()
			t.config(config)
		}
		return t.failure()
	})
	if err != nil {
		return err
	}
	t.write("]")
	if t.to == protocol.V1 {
		if size > 0 && seen > first+size {
			t.string("nextPageToken", strconv.Itoa(first+size))
		}
		t.close()
	}
	return x.deliver(t)
}
