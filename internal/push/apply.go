package push

import (
	"cmp"

	"github.com/caddya2a/caddy-a2a/internal/view"
)

// This file applies an update or a message to a task, as the agents' SDKs do. The task is absent if the
// gateway has not seen it yet.

// writeUpdated writes the members of the task with the event applied.
func writeUpdated(w *view.Writer, id string, task view.Value, event view.Event) {
	w.Expect(len(task.Raw()) + len(event.Raw()))
	writeHead(w, id, task, event)
	if event.Kind == view.ArtifactEvent {
		w.List("artifacts", func() { writeArtifacts(w, task.Get("artifacts"), event) })
	} else {
		w.Copy("artifacts", task.Get("artifacts"))
	}

	var said view.Value
	switch event.Kind {
	case view.StatusEvent:
		said = task.Get("status").Get("message")
	case view.MessageEvent:
		said = event.Value
	default:
	}
	if history := task.Get("history"); said.Given() {
		w.List("history", func() {
			for message := range history.Elements() {
				w.Object("history", func() { w.CopyMembers(message) })
			}
			w.Object("history", func() { w.CopyMembers(said) })
		})
	} else {
		w.Copy("history", history)
	}
	w.Copy("metadata", task.Get("metadata"))
	w.CopyUnknown(task)
}

// writeSummary stands in for a task that has outgrown a notification, so that its state still arrives.
func writeSummary(w *view.Writer, id string, task view.Value, event view.Event) {
	writeHead(w, id, task, event)
	w.Copy("metadata", view.Incomplete("this task is too large for a notification"))
}

// writeHead writes the ids and the status.
func writeHead(w *view.Writer, id string, task view.Value, event view.Event) {
	w.Text("id", id)
	w.Text("contextId", cmp.Or(event.ContextID(), task.Get("contextId").Scalar()))
	if status := event.Get("status").Or(task.Get("status")); status.Given() {
		w.Copy("status", status)
	} else {
		w.Object("status", func() { w.Enum("state", int32(view.Working)) })
	}
}

// writeArtifacts writes the elements of a task's artifacts, with an update applied.
func writeArtifacts(w *view.Writer, artifacts view.Value, update view.Event) {
	latest := update.Get("artifact")
	id, isNew := latest.Get("artifactId").TextUpTo(view.MaxURL), true
	for artifact := range artifacts.Elements() {
		isUpdated := isNew && artifact.Get("artifactId").TextUpTo(view.MaxURL) == id
		appends := update.Get("append").Bool(false)
		switch {
		case isUpdated && appends:
			w.Object("artifacts", func() { writeAppended(w, artifact, latest) })
			isNew = false
		case isUpdated && id != "":
			w.Object("artifacts", func() { w.CopyMembers(latest) })
			isNew = false
		default:
			w.Object("artifacts", func() { w.CopyMembers(artifact) })
		}
	}
	if isNew {
		w.Object("artifacts", func() { w.CopyMembers(latest) })
	}
}

// writeAppended writes the members of an artifact with a further chunk.
func writeAppended(w *view.Writer, artifact, chunk view.Value) {
	for _, name := range [...]string{"artifactId", "name", "description", "extensions", "metadata"} {
		w.Copy(name, artifact.Get(name).Or(chunk.Get(name)))
	}
	w.List("parts", func() {
		for _, holder := range [...]view.Value{artifact, chunk} {
			for part := range holder.Get("parts").Elements() {
				w.Part(part.Part())
			}
		}
	})
	w.CopyUnknown(artifact)
}
