package api

import (
	"encoding/json"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/ebb/ebb/internal/wire"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// object is a part of the OpenAPI document.
type object map[string]any

// schemas has the schema of each message and enum that the document refers to.
type schemas map[protoreflect.Name]object

// openAPI returns the document that describes the routes.
func openAPI() []byte {
	paths, known := object{}, schemas{}
	for _, rt := range routes {
		paths[rt.path] = object{strings.ToLower(rt.method): known.operation(rt)}
	}
	data, _ := json.Marshal(object{
		"openapi": "3.0.3",
		"info": object{
			"title": "ebb", "version": "1",
			"description": "ebb drains the nodes of Nomad and Kubernetes clusters. Each schema is the JSON form of the message with that name in proto/ebb/v1, " +
				"which describes its fields. A reply leaves out a field that is false, zero or empty, unless its schema requires the field.",
		},
		// The address is relative to the document, so that it holds behind a proxy that adds a prefix.
		"servers": []object{{"url": ".."}},
		"paths":   paths,
		// No login is needed on loopback if NATS has none.
		"security": []object{{"basic": []string{}}, {"bearer": []string{}}, {}},
		"components": object{"schemas": known, "securitySchemes": object{
			"basic":  object{"type": "http", "scheme": "basic", "description": "A NATS user and its password, or any name and the private key of a credentials file."},
			"bearer": object{"type": "http", "scheme": "bearer", "description": "The private key of a credentials file, or a workload's token."},
		}},
	})
	return data
}

func (s schemas) operation(rt route) object {
	responses := object{"default": object{"description": "The call has failed, and error has the cause.", "content": jsonOf(s.of(&ebbv1.HttpError{}))}}
	operation := object{"operationId": rt.name, "summary": rt.summary, "description": "With logins, this needs the role " + rt.role() + ".", "responses": responses}
	parameters := []object{}
	header := func(name, description string) {
		parameters = append(parameters, object{"name": name, "in": "header", "description": description, "schema": object{"type": "string"}})
	}
	for _, p := range rt.parameters {
		in := "query"
		if rt.inPath(p) {
			in = "path"
		}
		schema := s.field(rt.input.Fields().ByJSONName(p.name))
		parameters = append(parameters, object{"name": p.name, "in": in, "required": rt.inPath(p), "description": p.description, "schema": schema})
	}
	if rt.method == http.MethodPost {
		operation["requestBody"] = object{"content": jsonOf(s.message(rt.input))}
	}
	if slices.Contains(wire.RequestSubjects, rt.subject) {
		header(idempotencyHeader, "The id of the request, as an alternative to the id in the body. A request that repeats an id changes nothing.")
	}
	content := object{"text/event-stream": object{"schema": object{"type": "string"}}}
	if rt.output != nil {
		content = jsonOf(s.message(rt.output))
	} else {
		header(lastEventHeader, "The same as after, which it overrides.")
		operation["x-events"] = s.events()
	}
	for status, description := range rt.replies {
		responses[strconv.Itoa(status)] = object{"description": description, "content": content}
	}
	operation["parameters"] = parameters
	return operation
}

func jsonOf(schema object) object { return object{"application/json": object{"schema": schema}} }

func (s schemas) events() object {
	all := object{streamLost: s.of(&ebbv1.StreamNotice{}), streamEnded: s.of(&ebbv1.StreamNotice{})}
	for _, subject := range wire.EventSubjects() {
		_, empty, _ := wire.DecodeEvent(subject, nil)
		all[subject] = s.of(empty)
	}
	return all
}

func reference(name protoreflect.Name) object { return object{"$ref": "#/components/schemas/" + name} }

// required has the fields that a reply never leaves out.
var required = map[protoreflect.Name][]string{
	"CheckReply":      {"safe"},
	"RequestProgress": {"requestId", "state", "ended", "complete", "message"},
	"HttpError":       {"error"},
}

func (s schemas) of(m proto.Message) object { return s.message(m.ProtoReflect().Descriptor()) }

func (s schemas) message(m protoreflect.MessageDescriptor) object {
	switch m.FullName() {
	case "google.protobuf.Timestamp":
		return object{"type": "string", "format": "date-time"}
	case "google.protobuf.Duration":
		return object{"type": "string", "example": "30s"}
	}
	if s[m.Name()] == nil {
		properties := object{}
		s[m.Name()] = object{"type": "object", "properties": properties}
		if names := required[m.Name()]; names != nil {
			s[m.Name()]["required"] = names
		}
		for i := range m.Fields().Len() {
			properties[m.Fields().Get(i).JSONName()] = s.field(m.Fields().Get(i))
		}
	}
	return reference(m.Name())
}

func (s schemas) field(f protoreflect.FieldDescriptor) object {
	switch {
	case f.IsMap():
		return object{"type": "object", "additionalProperties": s.value(f.MapValue())}
	case f.IsList():
		return object{"type": "array", "items": s.value(f)}
	default:
		return s.value(f)
	}
}

// value follows protobuf's JSON mapping, in which a 64-bit integer is a string.
func (s schemas) value(f protoreflect.FieldDescriptor) object {
	switch f.Kind() {
	case protoreflect.MessageKind:
		return s.message(f.Message())
	case protoreflect.EnumKind:
		var names []protoreflect.Name
		for i := range f.Enum().Values().Len() {
			names = append(names, f.Enum().Values().Get(i).Name())
		}
		s[f.Enum().Name()] = object{"type": "string", "enum": names}
		return reference(f.Enum().Name())
	case protoreflect.BoolKind:
		return object{"type": "boolean"}
	case protoreflect.Int32Kind, protoreflect.Sint32Kind, protoreflect.Sfixed32Kind, protoreflect.Uint32Kind, protoreflect.Fixed32Kind:
		return object{"type": "integer", "format": "int64"}
	case protoreflect.FloatKind, protoreflect.DoubleKind:
		return object{"type": "number"}
	default:
		return object{"type": "string"}
	}
}
