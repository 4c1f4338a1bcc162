package bridge

import (
	"cmp"
	"errors"
	"strconv"

	"github.com/caddya2a/caddy-a2a/internal/view"
	"github.com/caddya2a/caddy-a2a/protocol"
)

// This file performs the operations on push notification configs.

// maxConfigPages bounds the work of one call.
const maxConfigPages = 100

// copyWebhook writes the members that say where and how to notify.
func copyWebhook(w *view.Writer, webhook view.Value) {
	for _, name := range [...]string{"id", "url", "token"} {
		w.Copy(name, webhook.Get(name))
	}
	if auth := webhook.Get("authentication"); auth.Given() {
		// 0.3 lists the schemes that the webhook supports, and 1.0 names the one to use.
		scheme := auth.Get("scheme")
		for listed := range auth.Get("schemes").Elements() {
			scheme = scheme.Or(listed)
		}
		w.Object("authentication", func() {
			w.Copy("scheme", scheme)
			w.List("schemes", func() { w.Text("schemes", scheme.ShortText(view.MaxID)) })
			w.Copy("credentials", auth.Get("credentials"))
		})
	}
	w.CopyUnknown(webhook)
}

// copyConfig writes the webhook of a config, nested if the form has it so.
func copyConfig(w *view.Writer, config view.Value) {
	if w.Has("pushNotificationConfig") {
		w.Object("pushNotificationConfig", func() { copyWebhook(w, config.Webhook()) })
	} else {
		copyWebhook(w, config.Webhook())
	}
}

// writeConfig writes the members of a config of the call's task.
func (t *translation) writeConfig(w *view.Writer, config view.Value) {
	w.Text("taskId", t.call.TaskID)
	copyConfig(w, config)
}

func (t *translation) replyWithConfig(response *view.Message, config view.Value) *protocol.Error {
	return t.reply(response, func(w *view.Writer) { w.Body(view.Config, func() { t.writeConfig(w, config) }) })
}

func (t *translation) createPushConfig(params view.Value) *protocol.Error {
	if len(t.call.Webhooks) > 1 {
		params.Get("url").Fail("is given more than once")
	}
	return t.ask(protocol.Outgoing{Operation: protocol.CreatePushConfig, Params: func(w *view.Writer) {
		if w.Has("config") {
			w.Copy("configId", params.Webhook().Get("id"))
			w.Object("config", func() { copyConfig(w, params) })
		} else {
			copyConfig(w, params)
		}
	}}, func(response *view.Message) *protocol.Error { return t.replyWithConfig(response, response.Body()) })
}

// askedConfig returns the id of the config that the client names. That is required, except that
// 0.3 lets a client name none to get the first.
func (t *translation) askedConfig(params view.Value) string {
	if t.call.ConfigID == "" && (t.client.PagesConfigs || t.call.Operation == protocol.DeletePushConfig) {
		params.Get(t.client.ConfigIDParam).Fail("is required")
	}
	return t.call.ConfigID
}

func (t *translation) deletePushConfig(params view.Value) *protocol.Error {
	return t.ask(protocol.Outgoing{Operation: protocol.DeletePushConfig, ConfigID: t.askedConfig(params)}, func(*view.Message) *protocol.Error {
		return t.reply(nil, (*view.Writer).Nothing)
	})
}

// getPushConfig searches the task's configs where one call does not do: the client may have named
// none, and some 0.3 agents always give the first.
func (t *translation) getPushConfig(params view.Value) (err *protocol.Error) {
	id := t.askedConfig(params)
	replyIfAsked := func(response *view.Message, config view.Value) *protocol.Error {
		if own := config.Webhook().Get("id").Scalar(); t.replied || id != "" && own != "" && own != id {
			return nil
		}
		return t.replyWithConfig(response, config)
	}
	if id != "" {
		err = t.ask(protocol.Outgoing{Operation: protocol.GetPushConfig, ConfigID: id}, func(response *view.Message) *protocol.Error {
			return replyIfAsked(response, response.Body())
		})
	}
	if err == nil && !t.replied {
		err = t.eachConfig(replyIfAsked)
	}
	if err == nil && !t.replied {
		return protocol.AgentError(protocol.TaskNotFound, "the task has no such push notification config")
	}
	return err
}

// askForConfigs visits the configs on one of the agent's pages, and returns the token of the next.
// A size of 0 leaves that to the agent.
func (t *translation) askForConfigs(token string, size int, visit func(*view.Message, view.Value) *protocol.Error) (next string, _ *protocol.Error) {
	err := t.ask(protocol.Outgoing{Operation: protocol.ListPushConfigs, Params: func(w *view.Writer) {
		w.Text("pageToken", token)
		if size > 0 {
			w.Int("pageSize", size)
		}
	}}, func(response *view.Message) *protocol.Error {
		var configs view.Value
		configs, next = response.ConfigPage()
		for config := range configs.Elements() {
			if err := visit(response, config); err != nil {
				return err
			}
		}
		return nil
	})
	return next, err
}

// eachConfig visits the configs on all of the agent's pages, until the client has had a reply.
func (t *translation) eachConfig(visit func(*view.Message, view.Value) *protocol.Error) (err *protocol.Error) {
	token := ""
	for range maxConfigPages {
		token, err = t.askForConfigs(token, 0, visit)
		if err != nil || token == "" || t.replied {
			return err
		}
	}
	return protocol.Unreadable(errors.New("the list of configs has too many pages"))
}

// listPushConfigs joins the agent's pages for a client that has none. For an agent that has none
// it cuts the list into pages, and a token is then a position.
func (t *translation) listPushConfigs(params view.Value) *protocol.Error {
	size, _ := params.Get("pageSize").Int()
	token := params.Get("pageToken").ShortText(view.MaxURL)
	first, notAPosition := strconv.Atoi(cmp.Or(token, "0"))
	switch {
	case !t.client.PagesConfigs:
		first, size = 0, 0
	case size < 0:
		params.Get("pageSize").Fail("must not be negative")
	case t.agent.PagesConfigs:
		first = 0
	case notAPosition != nil || first < 0:
		params.Get("pageToken").Fail("is not from an earlier page")
	}

	passesPages := t.client.PagesConfigs && t.agent.PagesConfigs
	return t.reply(nil, func(w *view.Writer) {
		var err *protocol.Error
		seen, next := 0, ""
		write := func(_ *view.Message, config view.Value) *protocol.Error { //nolint:unparam // the type of a visitor
			seen++
			if passesPages || seen > first && (size == 0 || seen-first <= size) {
				w.Object("configs", func() { t.writeConfig(w, config) })
			} else if seen > first {
				next = strconv.Itoa(first + size)
			}
			return nil
		}
		w.Body(view.ConfigPage, func() {
			w.List("configs", func() {
				if passesPages {
					next, err = t.askForConfigs(token, size, write)
				} else {
					err = t.eachConfig(write)
				}
			})
			w.Text("nextPageToken", next)
		})
		if err != nil {
			w.Abort(err)
		}
	})
}
