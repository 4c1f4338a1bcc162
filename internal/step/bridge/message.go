package bridge

import (
	a2apb "github.com/a2aproject/a2a-go/v2/a2apb/v1"

	"github.com/caddya2a/caddy-a2a/protocol"
)

// This file translates messages, artifacts and their parts.

// message reports whether the message has an id or a part.
func (t *translator) message(v value) (substantial bool) {
	o := t.object("message", v, "messageId", "contextId", "taskId", "role", "parts", "content", "metadata", "extensions", "referenceTaskIds")
	t.write("{")
	t.kind("message")
	t.requiredText("messageId", o.get("messageId"))
	t.text("contextId", o.get("contextId"))
	t.text("taskId", o.get("taskId"))
	role := t.enumValue("role", o.get("role"), roles)
	if role == 0 && t.isResponse && t.to == protocol.V03 { // where a message must have one
		role = int32(a2apb.Role_ROLE_AGENT)
	}
	if role != 0 {
		t.enum("role", roles, role)
	}
	substantial = !o.get("messageId").blank()
	partsName := "parts"
	if t.writesProto03() {
		partsName = "content"
	}
	t.requiredList(partsName, o.get("parts").or(o.get("content")), 0, func(t *translator, part value) {
		substantial = true
		t.part(part)
	})
	t.metadata(o.get("metadata"))
	t.texts("extensions", o.get("extensions"))
	if !t.writesProto03() {
		t.texts("referenceTaskIds", o.get("referenceTaskIds"))
	} else if t.count("referenceTaskIds", o.get("referenceTaskIds")) > 0 {
		t.fail("referenceTaskIds", "cannot reach this agent: it speaks A2A 0.3 over HTTP+JSON, where a message has none")
	}
	t.close()
	return substantial
}

func (t *translator) artifact(v value) {
	o := t.object("artifact", v, "artifactId", "name", "description", "parts", "metadata", "extensions")
	t.write("{")
	t.requiredText("artifactId", o.get("artifactId"))
	t.text("name", o.get("name"))
	t.text("description", o.get("description"))
	t.requiredList("parts", o.get("parts"), 0, (*translator).part)
	t.metadata(o.get("metadata"))
	t.texts("extensions", o.get("extensions"))
	t.close()
}

// part is a part of either version.
type part struct {
	// holds is the member that has the content: text, data, raw or url in 1.0, and
	// text, data, bytes or uri in 0.3.
	holds                         string
	content                       value
	mediaType, filename, metadata value
}

func (t *translator) readPart(v value) part {
	o := t.object("parts", v, "kind", "text", "data", "raw", "url", "file", "mediaType", "filename", "metadata")
	file := t.object("file", o.get("file"), "bytes", "uri", "fileWithBytes", "fileWithUri", "mimeType", "name")
	data := o.get("data")
	if t.readsProto03() && data.given() {
		wrapper := t.object("data", data, "data")
		data = wrapper.get("data").or(value("{}"))
	}
	p := part{mediaType: file.get("mimeType").or(o.get("mediaType")), filename: file.get("name").or(o.get("filename")), metadata: o.get("metadata")}

	// Some encoders write every member, with null or "" in those that are not meant.
	// But null is a value for data, and a2a-go writes it for an empty file.
	for _, candidate := range [...]part{
		{holds: "text", content: o.get("text")}, {holds: "data", content: data},
		{holds: "raw", content: o.get("raw")}, {holds: "bytes", content: file.get("fileWithBytes").or(file.get("bytes"))},
		{holds: "url", content: o.get("url")}, {holds: "uri", content: file.get("fileWithUri").or(file.get("uri"))},
	} {
		switch content := candidate.content; {
		case content == nil, !content.given() && candidate.holds != "data" && candidate.holds != "raw":
		case !content.blank() && !p.content.blank():
			t.fail("parts", "must each hold only one of text, data and a file")
		case p.content == nil, !content.blank(), content.given() && !p.content.given():
			p.holds, p.content = candidate.holds, content
		}
	}
	if p.content.blank() && data != nil && string(o.get("kind")) == `"data"` {
		p.holds, p.content = "data", data
	}
	if p.content == nil {
		t.fail("parts", "must each hold text, data or a file")
	}
	return p
}

func (t *translator) part(v value) {
	p := t.readPart(v)
	t.write("{")
	switch p.holds {
	case "text":
		t.kind("text")
		t.requiredText("text", p.content)
		t.describe(p)
		t.metadata(p.metadata)
	case "data":
		t.kind("data")
		t.data(p)
		t.describe(p)
	default:
		t.kind("file")
		t.file(p)
		t.metadata(p.metadata)
	}
	t.close()
}

// describe writes a part's media type and file name as 1.0 has them. 0.3 defines
// them only for files, but on other parts it is better to offer than to drop them.
// The readers of its proto file refuse unknown fields, though.
func (t *translator) describe(p part) {
	if t.writesProto03() {
		return
	}
	t.text("mediaType", p.mediaType)
	t.text("filename", p.filename)
}

func (t *translator) file(p part) {
	bytesName, urlName := "raw", "url"
	if t.to == protocol.V03 {
		if bytesName, urlName = "bytes", "uri"; t.writesProto03() {
			bytesName, urlName = "fileWithBytes", "fileWithUri"
		}
		t.open("file")
	}
	if p.holds == "raw" || p.holds == "bytes" {
		t.fileBytes(bytesName, p.holds, p.content)
	} else {
		t.requiredText(urlName, p.content)
	}
	if t.to == protocol.V03 {
		t.text("mimeType", p.mediaType)
		t.text("name", p.filename)
		t.close()
	} else {
		t.describe(p)
	}
}

// boxMark is how the official SDKs mark, in its metadata, a 0.3 data part that
// holds {"value": …} in place of data that is no object.
const boxMark = "data_part_compat"

// data writes a data part's data and metadata.
func (t *translator) data(p part) {
	switch {
	case t.to == protocol.V03 && p.content.kind() != '{':
		t.dataMember(`{"value":`, p.content, "}")
		t.metadataWithMark(p.metadata, true)
		return
	case t.from == protocol.V03 && t.to == protocol.V1 && p.content.kind() == '{':
		if boxed, hasMoreMetadata := t.unbox(p); boxed != nil {
			t.dataMember("", boxed, "")
			if hasMoreMetadata {
				t.metadataWithMark(p.metadata, false)
			}
			return
		}
	}
	t.dataMember("", p.content, "")
	t.metadata(p.metadata)
}

// dataMember writes a part's data, with the JSON that goes around it.
func (t *translator) dataMember(before string, content value, after string) {
	if t.writesProto03() {
		before, after = `{"data":`+before, after+"}"
	}
	t.literal("data", before)
	t.copy(content)
	t.write(after)
}

// unbox returns the value in a marked part, or nil if the part is not one.
func (t *translator) unbox(p part) (boxed value, hasMoreMetadata bool) {
	marked, members := false, 0
	t.walk("metadata", p.metadata, '{', func(name, member value) {
		isMark := string(keyOf(name)) == boxMark
		marked, hasMoreMetadata = marked || isMark && string(member) == "true", hasMoreMetadata || !isMark
	})
	if marked {
		t.walk("data", p.content, '{', func(name, member value) {
			if members++; string(keyOf(name)) == "value" {
				boxed = member
			}
		})
	}
	if members != 1 {
		return nil, false
	}
	return boxed, hasMoreMetadata
}

// metadataWithMark copies metadata, and sets or removes the mark in it.
func (t *translator) metadataWithMark(metadata value, marked bool) {
	t.open("metadata")
	t.walk("metadata", metadata, '{', func(name, member value) {
		if string(keyOf(name)) != boxMark {
			t.comma()
			t.copy(name)
			t.write(":")
			t.copy(member)
		}
	})
	if marked {
		t.literal(boxMark, "true")
	}
	t.close()
}
