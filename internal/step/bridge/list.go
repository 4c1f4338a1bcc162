package bridge

import "github.com/caddya2a/caddy-a2a/protocol"

// tasks/list is no part of 0.3's JSON-RPC, although some clients and agents have
// it. They differ in its spelling, so 0.3 is given each name in both cases.

var listParams = []string{"contextId", "status", "pageSize", "pageToken", "historyLength", "statusTimestampAfter", "lastUpdatedAfter", "includeArtifacts"}

// spelled runs write with a member's name, and for 0.3 with its other name too.
func (t *translator) spelled(name, name03 string, write func(name string)) {
	if write(name); t.to == protocol.V03 && !t.writesProto03() {
		write(name03)
	}
}

func (x *exchange) listTasks(params value) *protocol.Error {
	if err := x.call.CheckPageSize(); err != nil {
		return err
	}
	return x.relay(func(t *translator) { x.listFilters(t, params) }, (*translator).taskPage)
}

func (x *exchange) listFilters(t *translator, params value) {
	o := t.object("params", params, listParams...)
	t.spelled("contextId", "context_id", func(name string) { t.string(name, x.call.ContextID) })
	t.spelled("pageToken", "page_token", func(name string) { t.string(name, x.call.PageToken) })
	if state := t.enumValue("status", o.get("status"), states); state != 0 {
		t.enum("status", states, state)
	} else if string(o.get("status")) == `"unknown"` {
		t.fail("status", `cannot be "unknown": in A2A 1.0 that means no filter`)
	}
	if size := x.call.PageSize; size != 0 {
		t.spelled("pageSize", "page_size", func(name string) { t.number(name, size) })
	}
	if length, ok := x.readHistoryLength(t, o.get("historyLength")); ok {
		t.spelled("historyLength", "history_length", func(name string) { t.number(name, length) })
	}
	after := o.get("statusTimestampAfter").or(o.get("lastUpdatedAfter"))
	t.spelled("statusTimestampAfter", "last_updated_after", func(name string) { t.timestamp(name, after) })
	t.spelled("includeArtifacts", "include_artifacts", func(name string) { t.flag(name, o.get("includeArtifacts")) })
}

// taskPage writes every member of a page, as §3.1.4 asks, even an empty one.
func (t *translator) taskPage(result value) {
	o := t.object("result", result, "tasks", "nextPageToken", "pageSize", "totalSize")
	size, _ := t.integer("pageSize", o.get("pageSize"))
	total, _ := t.integer("totalSize", o.get("totalSize"))
	t.write("{")
	t.requiredList("tasks", o.get("tasks"), 0, (*translator).task)
	t.spelled("nextPageToken", "next_page_token", func(name string) { t.requiredText(name, o.get("nextPageToken")) })
	t.spelled("pageSize", "page_size", func(name string) { t.number(name, size) })
	t.spelled("totalSize", "total_size", func(name string) { t.number(name, total) })
	t.close()
}
