package ownership

import (
	"cmp"
	"context"
	"encoding/base64"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/caddya2a/caddy-a2a/internal/buffer"
	"github.com/caddya2a/caddy-a2a/internal/upstream"
	"github.com/caddya2a/caddy-a2a/protocol"
)

// defaultPageSize is that of ListTasksRequest in a2a.proto.
const defaultPageSize = 50

// maxAgentPages bounds the work of one call.
const maxAgentPages = 1000

// Pages fetches one page of the agent's own list. If the page is too large to
// hold, the error's cause is [buffer.ErrTooLarge].
type Pages func(protocol.PageQuery) (protocol.Page, *protocol.Error)

// fetch asks for less until a page fits, so that one caller's large tasks do
// not take the list from all others.
func (pages Pages) fetch(query *protocol.PageQuery) (protocol.Page, *protocol.Error) {
	for {
		listed, refusal := pages(*query)
		switch {
		case refusal == nil:
			*query = protocol.PageQuery{Token: listed.NextToken, Size: min(2*query.Size, protocol.MaxPageSize)}
			return listed, nil
		case query.NoHistory || !errors.Is(refusal, buffer.ErrTooLarge):
			return listed, refusal
		}
		query.Size, query.NoHistory = max(1, query.Size/10), query.Size == 1
	}
}

// List returns a page of the caller's tasks, newest first.
//
// It reads the agent's whole list each time. Any shortcut would show something
// of other callers: the agent's tokens name their tasks, its totals count them,
// and short pages show where they lie. The token that it returns is only the
// position of the caller's own last task. The tasks that it keeps are charged to memory.
func (l *Ledger) List(ctx context.Context, call *protocol.Call, memory *buffer.Reservation, pages Pages) (protocol.Page, *protocol.Error) {
	page := protocol.Page{Size: cmp.Or(call.PageSize, defaultPageSize)}
	if refusal := call.CheckPageSize(); refusal != nil {
		return page, refusal
	}
	after, ok := parseToken(call.PageToken)
	if !ok {
		return page, &protocol.Error{Reason: protocol.InvalidParams, Field: "pageToken", Message: "pageToken is not from an earlier page"}
	}

	seen := map[string]bool{} // a task that changes meanwhile may come twice
	query := protocol.PageQuery{Size: protocol.MaxPageSize}
	for n := 0; n == 0 || query.Token != ""; n++ {
		if n == maxAgentPages {
			return page, protocol.Errorf(protocol.UnsupportedOperation, "the list is too long to search; narrow it with contextId, status or statusTimestampAfter")
		}
		token := query.Token
		listed, refusal := pages.fetch(&query)
		if refusal != nil {
			return page, refusal
		}
		if token != "" && listed.NextToken == token {
			return page, protocol.Errorf(protocol.InvalidAgentResponse, "the agent's list cannot be read").Because(errors.New("the agent repeats its page token"))
		}
		own, refusal := l.own(ctx, listed.Tasks)
		if refusal != nil {
			return page, refusal
		}
		for _, task := range own {
			if !seen[task.ID] && (call.PageToken == "" || newestFirst(after, task) < 0) {
				page.Tasks = append(page.Tasks, task)
			}
			seen[task.ID] = true
		}
		// One more than fits shows whether there is a next page.
		slices.SortFunc(page.Tasks, newestFirst)
		page.Tasks = slices.Delete(page.Tasks, min(len(page.Tasks), page.Size+1), len(page.Tasks))
		if err := memory.Resize(sizeOf(page.Tasks)); err != nil {
			return page, upstream.ResponseMemoryError(err)
		}
	}
	if page.Total = len(seen); len(page.Tasks) > page.Size {
		page.Tasks = page.Tasks[:page.Size]
		page.NextToken = tokenAfter(page.Tasks[page.Size-1])
	}
	return page, nil
}

func (l *Ledger) own(ctx context.Context, tasks []protocol.ListedTask) (own []protocol.ListedTask, _ *protocol.Error) {
	if len(tasks) == 0 {
		return nil, nil
	}
	ids := make([]string, len(tasks))
	for i, task := range tasks {
		ids[i] = task.ID
	}
	records, err := l.guard.Store.Lookup(ctx, l.keys(taskKind, ids...))
	if err != nil {
		return nil, storeFailed(err)
	}
	for i, record := range records {
		if l.owns(record) {
			own = append(own, tasks[i])
		}
	}
	return own, nil
}

func sizeOf(tasks []protocol.ListedTask) (size int) {
	for _, task := range tasks {
		size += task.Size()
	}
	return size
}

func newestFirst(a, b protocol.ListedTask) int {
	return cmp.Or(b.Updated.Compare(a.Updated), strings.Compare(b.ID, a.ID))
}

func tokenAfter(task protocol.ListedTask) string {
	return base64.RawURLEncoding.EncodeToString([]byte(task.Updated.UTC().Format(time.RFC3339Nano) + " " + task.ID))
}

func parseToken(token string) (after protocol.ListedTask, ok bool) {
	decoded, err := base64.RawURLEncoding.DecodeString(token)
	if token == "" || err != nil {
		return after, err == nil
	}
	var updated string
	updated, after.ID, ok = strings.Cut(string(decoded), " ")
	after.Updated, err = time.Parse(time.RFC3339Nano, updated)
	return after, ok && err == nil
}
