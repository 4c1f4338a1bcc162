package caddymodule

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"time"

	"github.com/caddyserver/caddy/v2"
	"go.uber.org/zap"

	"github.com/caddya2a/caddy-a2a/internal/gateway"
	"github.com/caddya2a/caddy-a2a/internal/push"
	"github.com/caddya2a/caddy-a2a/internal/store/ledger"
)

// This file holds the routes of the admin API that work on an agent's store.

func badRequest(err error) error { return caddy.APIError{HTTPStatus: http.StatusBadRequest, Err: err} }

func unavailable(err error) error {
	return caddy.APIError{HTTPStatus: http.StatusServiceUnavailable, Err: err}
}

var errNoOwners = badRequest(errors.New("this needs an agent without `isolate_tasks off`"))

// storeRoute acts on one agent that has a store, and keeps its store open meanwhile.
func storeRoute(method string, act func(http.ResponseWriter, *http.Request, *Handler) error) caddy.AdminHandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) error {
		chosen, err := chooseAgents(method, r)
		if err != nil {
			return err
		}
		var storing []*Handler
		for _, h := range chosen.agents() {
			if h.gateway.HasRecords() {
				storing = append(storing, h)
			}
		}
		switch len(storing) {
		case 0:
			return errNoOwners
		case 1:
			h := storing[0]
			h.poolRefs.use()
			defer h.poolRefs.done()
			return act(w, r, h)
		}
		return badRequest(errors.New("several agents store what their callers have; name one with ?agent="))
	}
}

// ledgerOf returns what the caller that a request names owns.
func ledgerOf(r *http.Request, h *Handler) (*ledger.Ledger, error) {
	identities, err := identitiesOf(r)
	if err != nil {
		return nil, err
	}
	owned, err := h.gateway.LedgerOf(identities...)
	if errors.Is(err, gateway.ErrNotReady) {
		return nil, unavailable(err)
	} else if err != nil {
		return nil, badRequest(err)
	}
	return owned, nil
}

func listTasks(w http.ResponseWriter, r *http.Request, h *Handler) error {
	if !h.isolates() {
		return errNoOwners
	}
	owned, err := ledgerOf(r, h)
	if err != nil {
		return err
	}
	return writeArray(w, h, func(write func(ledger.Task) error) error { return owned.EachTask(r.Context(), write) })
}

func listNotifications(w http.ResponseWriter, r *http.Request, h *Handler) error {
	owned, err := ledgerOf(r, h)
	if err != nil {
		return err
	}
	relay := h.gateway.Relay()
	if relay == nil {
		return badRequest(errors.New("this needs an agent whose card declares push notifications, without `relay off`"))
	}
	return writeArray(w, h, func(write func(push.Waiting) error) error { return relay.EachWaiting(r.Context(), owned, write) })
}

// writeArray writes the elements as they are read from the store, since they may be very many.
func writeArray[T any](w http.ResponseWriter, h *Handler, each func(write func(T) error) error) error {
	w.Header().Set("Content-Type", "application/json")
	separator := "["
	err := each(func(element T) error {
		_, _ = io.WriteString(w, separator) // the next write fails too
		separator = ","
		return json.NewEncoder(w).Encode(element)
	})
	switch started := separator != "["; {
	case err != nil && started:
		h.logger.Error("a caller's records were not listed whole", zap.String("event", "records_not_listed"), zap.Error(err))
		panic(http.ErrAbortHandler)
	case err != nil:
		return unavailable(err)
	case started:
		separator = ""
	}
	_, err = io.WriteString(w, separator+"]\n")
	return err
}

func forgetCaller(w http.ResponseWriter, r *http.Request, h *Handler) error {
	owned, err := ledgerOf(r, h)
	if err != nil {
		return err
	}
	tasks, err := owned.Forget(r.Context())
	if relay := h.gateway.Relay(); relay != nil && err == nil {
		err = relay.Forget(r.Context(), owned)
	}
	if err != nil {
		return unavailable(fmt.Errorf("the caller is not wholly forgotten, so call this again: %w", err))
	}
	query := r.URL.Query()
	h.logger.Info("caller forgotten", zap.String("event", "caller_forgotten"), zap.Strings("scheme", query["scheme"]), zap.Strings("caller", query["caller"]), zap.Int("tasks", tasks))
	return writeJSON(w, map[string]int{"forgotten_tasks": tasks})
}

// backUp copies the store before it sends it, since a slow download from the store
// itself would hold up the writes that make it grow.
func backUp(w http.ResponseWriter, r *http.Request, h *Handler) error {
	file := h.file.Load()
	if file == nil {
		return badRequest(errors.New("this agent's store is Redis, which has backups of its own"))
	}
	dir, err := os.MkdirTemp("", "caddy-a2a-backup")
	if err != nil {
		return unavailable(err)
	}
	defer os.RemoveAll(dir)
	path := filepath.Join(dir, "tasks.db")
	if err := file.Backup(path); err != nil {
		return unavailable(err)
	}
	backup, err := os.Open(path) //nolint:gosec // made above
	if err != nil {
		return unavailable(err)
	}
	defer backup.Close()
	w.Header().Set("Content-Type", "application/octet-stream")
	w.Header().Set("Content-Disposition", `attachment; filename="tasks.db"`)
	r.Header.Del("Range") // each request has a copy of its own, so parts would not fit together
	http.ServeContent(w, r, "", time.Time{}, backup)
	return nil
}
