package guard

import (
	"cmp"

	"github.com/caddya2a/caddy-a2a/internal/upstream"
	"github.com/caddya2a/caddy-a2a/internal/view"
	"github.com/caddya2a/caddy-a2a/protocol"
)

// This file guards a page of tasks. A task that is refused is listed without its content, or it would keep
// its owner from all the others.

func (r *receiver) guardPage(reply upstream.Reply) *protocol.Error {
	hasRefusedTask := false
	in := r.inspection(func(page upstream.Reply, why *refusal) *protocol.Error {
		hasRefusedTask = why != nil && !why.isFailure()
		return r.pass(page, why)
	})
	err := in.takeAlone(reply)
	if !hasRefusedTask {
		r.conclude(in)
		return err
	}
	in.release()

	// A service does not say which text it has blocked, so each task is inspected by itself. The page is
	// written anew, without any member that 1.0.1 does not define.
	page := reply.Message
	return r.request.Answer(r.to, page, func(w *view.Writer) {
		w.Body(view.TaskPage, func() {
			w.List("tasks", func() {
				for task := range page.Events() {
					if err := r.writeListed(w, task); err != nil {
						w.Abort(err)
						return
					}
				}
			})
			for _, name := range [...]string{"nextPageToken", "pageSize", "totalSize"} {
				w.Copy(name, page.Body().Get(name))
			}
		})
	})
}

func (r *receiver) writeListed(w *view.Writer, task view.Event) *protocol.Error {
	alone := task.Alone()
	defer alone.Release()
	var failure *refusal
	err := r.inspectAlone(upstream.Reply{Message: alone}, func(inspected upstream.Reply, why *refusal) *protocol.Error {
		switch {
		case why == nil:
			w.Raw("tasks", inspected.Message.Bytes())
		case why.isFailure():
			failure = why
			return errRefused
		default:
			about := subject{task.TaskID(), task.ContextID()}
			r.step.OnWithheld(why.ofResponse(r.step.Client, about))
			w.Object("tasks", func() { writeSummary(w, about, task.Status(), why) })
		}
		return nil
	})
	r.refusal = cmp.Or(failure, r.refusal)
	return err
}
