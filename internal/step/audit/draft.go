package audit

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"hash/crc64"
	"strconv"
	"strings"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/caddya2a/caddy-a2a/internal/base/buffer"
	"github.com/caddya2a/caddy-a2a/internal/base/fetch"
	"github.com/caddya2a/caddy-a2a/internal/base/wire"
	"github.com/caddya2a/caddy-a2a/internal/step/guard/detect"
	"github.com/caddya2a/caddy-a2a/internal/store"
	"github.com/caddya2a/caddy-a2a/internal/view"
	"github.com/caddya2a/caddy-a2a/protocol"
)

// This file puts the parts of a message into an entry, in one shape for all bindings and versions.

// maxLine is the size from which an entry takes no further parts.
const maxLine = 1 << 20

// draft is an entry that is being made.
type draft struct {
	*Trail
	entry
	// length is about that of its line.
	length int
	// said is what to remember once the entry is on its way.
	said []memo
}

// extent is how much of a message or an artifact is on record: a length, and a checksum of that much content. It does
// not depend on how a text is cut into parts.
type extent struct {
	length int
	sum    uint64
}

var checksums = crc64.MakeTable(crc64.ECMA)

func (e extent) with(content []byte) extent {
	return extent{e.length + len(content), crc64.Update(e.sum, checksums, content)}
}

type memo struct {
	key    store.Key
	extent extent
}

func (d *draft) remember() {
	for _, m := range d.said {
		d.Log.recorded.Add(m.key, m.extent)
	}
}

func (d *draft) encode() []byte { return line(d.entry) }

func (d *draft) addRequest(request *view.Message) {
	own := request.With(request.Bytes()) // A fault that recording meets is no reason to refuse the message.
	defer own.Release()
	d.addMessage(own.Body().Get("message"), false)
}

// addEvent takes all of an update. Of a whole task it takes what is not on record yet.
func (d *draft) addEvent(event view.Event) {
	d.TaskID, d.ContextID = cmp.Or(event.TaskID(), d.TaskID), cmp.Or(event.ContextID(), d.ContextID)
	if event.Kind == view.UnknownEvent {
		d.Parts, d.Size = []part{{Role: agentRole, Kind: unknownKind, Size: len(event.Raw())}}, len(event.Raw())
		return
	}
	if state := event.State(); state != 0 {
		d.State = view.StateName(state)
	}
	isTask := event.Kind == view.TaskEvent
	for message := range event.Messages() {
		d.addMessage(message, isTask)
	}
	for artifact := range event.Artifacts() {
		d.addArtifact(artifact, isTask, event.Get("append").Bool(false))
	}
}

// key names something that the agent has said. Notifications have their own, as they go to another address.
func (d *draft) key(kind string, ids ...string) store.Key {
	return store.Hash(append([]string{"audit " + kind, d.Agent, d.CallerID, d.Tenant, d.TaskID, string(d.Direction)}, ids...)...)
}

func (d *draft) addMessage(message view.Value, onlyIfNew bool) {
	like := part{Role: agentRole, MessageID: message.Get("messageId").TextUpTo(view.MaxID)}
	if d.Direction == Request || message.IsUsers() {
		like.Role = userRole
	}
	var whole extent
	d.eachPart(message, func(_ view.Part, content []byte) { whole = whole.with(content) })
	sum := strconv.FormatUint(whole.sum, 16)
	key := d.key("message", like.MessageID, sum)
	if like.Role == userRole { // which has no task yet when it is sent
		key = store.Hash("audit request", d.Agent, d.CallerID, like.MessageID, sum)
	}
	isNew := !onlyIfNew || !d.isRecorded(key)
	if isNew && d.length < maxLine {
		d.said = append(d.said, memo{key, whole})
	}
	if isNew {
		d.eachPart(message, func(p view.Part, content []byte) { d.addPart(like, p, content) })
	}
}

// isRecorded also knows the latest message of this entry, as a status may repeat the end of the history.
func (d *draft) isRecorded(key store.Key) bool {
	_, isKnown := d.Log.recorded.Get(key)
	return isKnown || len(d.said) > 0 && d.said[len(d.said)-1].key == key
}

func (d *draft) addArtifact(artifact view.Value, isWhole, appends bool) {
	like := part{Role: agentRole, ArtifactID: artifact.Get("artifactId").TextUpTo(view.MaxID)}
	key := d.key("artifact", like.ArtifactID)
	if like.ArtifactID == "" && isWhole { // A task may have several of those.
		key = d.key("artifact", "", strconv.FormatUint(crc64.Checksum(artifact.Raw(), checksums), 16))
	}
	before, _ := d.Log.recorded.Get(key)
	var recorded extent
	skipped := 0
	if appends {
		recorded = before
	} else if isWhole && before.length > 0 {
		var soFar extent
		count := 0
		d.eachPart(artifact, func(_ view.Part, content []byte) {
			soFar, count = soFar.with(content), count+1
			if soFar == before {
				recorded, skipped = before, count
			}
		})
	}
	d.eachPart(artifact, func(p view.Part, content []byte) {
		if skipped > 0 {
			skipped--
		} else if d.addPart(like, p, content) {
			recorded = recorded.with(content)
		}
	})
	d.said = append(d.said, memo{key, recorded})
}

// eachPart visits the parts of a message or an artifact with their content. That is nil if there is no memory for it.
func (d *draft) eachPart(holder view.Value, visit func(p view.Part, content []byte)) {
	held, converted := d.Memory.Reservation(buffer.Response), d.Memory.Reservation(buffer.Response)
	defer held.Release()
	defer converted.Release()
	for element := range holder.Get("parts").Elements() {
		p, err := element.Part().InJSON(&converted)
		var content []byte
		switch {
		case err != nil || held.Resize(3*len(p.Content.Raw())) != nil || !p.Content.Given():
		case p.Kind == view.RawPart:
			content = p.Content.FileBytes()
		case p.Kind == view.DataPart: // Agents do not keep the order of keys, nor how a number is written.
			content, _ = jsontext.AppendFormat(nil, p.Content.Raw(), lenient, jsontext.ReorderRawObjects(true), jsontext.CanonicalizeRawFloats(true))
		default:
			content = p.Content.AppendText([]byte{})
		}
		if p.Kind == view.URLPart && isDataURL(content) {
			mediaType, file, _ := view.ReadDataURL(content) // One that is not valid has no content.
			p.Kind, p.MediaType, content = view.RawPart, p.MediaType.Or(view.Literal([]byte(mediaType))), file
		}
		visit(p, content)
	}
}

// addPart reports whether the entry has had room for a part.
func (d *draft) addPart(added part, p view.Part, content []byte) bool {
	added.Size = len(content)
	if content == nil && !p.Content.Blank() {
		added.Size, added.IsCut = len(p.Content.Raw()), true
	}
	if p.Kind == view.URLPart {
		added.Size = 0
	}
	if d.length < maxLine || d.Direction == Request { // What the agent has said is recorded when it next leaves.
		d.Size += added.Size
	}
	if d.length >= maxLine {
		d.OmittedParts++
		return false
	}

	added.Name, added.MediaType = d.hide(p.Filename.TextUpTo(view.MaxID)), p.MediaType.TextUpTo(view.MaxID)
	switch {
	case p.Kind == view.UnknownPart || p.Kind == "":
		added.Kind = unknownKind
	case p.Kind == view.TextPart || p.Kind == view.DataPart:
		added.Kind, added.IsCut = string(p.Kind), added.IsCut || len(content) > d.MaxText
		added.Text = d.clip(content)
		if data := jsontext.Value(added.Text); p.Kind == view.DataPart && !added.IsCut && data.IsValid(lenient) {
			added.Text, added.Data = "", data
		}
	case p.Kind == view.URLPart: // Its query may be a signature.
		added.Kind, added.URL = fileKind, d.hide(fetch.Redact(wire.Clip(content, view.MaxURL)))
	case added.IsCut:
		added.Kind = fileKind
	default:
		sum := sha256.Sum256(content)
		added.Kind, added.SHA256 = fileKind, hex.EncodeToString(sum[:])
	}
	const lengthOfKeys = 128
	d.Parts = append(d.Parts, added)
	d.length += lengthOfKeys + len(added.Data) + view.QuotedLength([]byte(added.Text+added.Name+added.MediaType+added.URL+added.MessageID+added.ArtifactID))
	return true
}

func isDataURL(address []byte) bool {
	return bytes.EqualFold(address[:min(len(address), len("data:"))], []byte("data:"))
}

// clip returns the beginning of a text, without credentials.
func (d *draft) clip(content []byte) string {
	const longestKey = 4 << 10 // so that one which the cut goes through is still known
	text := d.hide(string(content[:min(len(content), d.MaxText+longestKey)]))
	if len(content) <= d.MaxText {
		return text
	}
	return strings.ToValidUTF8(text[:min(len(text), d.MaxText)], "")
}

var secrets = detect.Builtin(detect.Secrets)

const hiddenSecret = "[" + detect.Secrets + "]"

// hide takes credentials out of a text, whether or not a guard has looked for them.
func (d *draft) hide(text string) string {
	if text == "" {
		return ""
	}
	matches, err := secrets.Find([]byte(text), nil, nil)
	if err != nil {
		return hiddenSecret
	}
	var hidden strings.Builder
	done := 0
	for _, m := range matches {
		hidden.WriteString(text[done:m.Start] + hiddenSecret)
		done = m.End
	}
	text = hidden.String() + text[done:]
	if d.Token != "" {
		text = strings.ReplaceAll(text, d.Token, hiddenSecret)
	}
	return d.HideKeys(text)
}

func (d *draft) describe(rule string, err *protocol.Error) *failure {
	return &failure{Kind: err.Reason, Message: d.clip([]byte(err.Message)), Rule: rule, FromAgent: err.FromAgent}
}
