package wire

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/ebb/ebb/internal/words"
)

// Body is the payload of a request or query from outside.
type Body struct {
	Data []byte
	JSON bool
}

// BodyOf tells JSON from protobuf, by the Content-Type header or else by the payload.
func BodyOf(contentType string, data []byte) Body {
	text := bytes.TrimLeft(bytes.TrimPrefix(data, []byte("\ufeff")), " \t\r\n")
	// A protobuf message can begin with a newline and a brace: field 1, 123 bytes long.
	looksLikeJSON := bytes.HasPrefix(text, []byte("{")) && (data[0] != '\n' || json.Valid(text))
	if looksLikeJSON || strings.Contains(strings.ToLower(contentType), "json") {
		return Body{Data: text, JSON: true}
	}
	return Body{Data: data}
}

// maxErrorBytes bounds an error that quotes the payload.
const maxErrorBytes = 300

// Decode fills m. It refuses unknown fields, since the sender may be relying on them, and since no size limit covers them. Its error is safe to send
// back.
func (b Body) Decode(m proto.Message) error {
	if b.JSON {
		if err := protojson.Unmarshal(respell(b.Data, m.ProtoReflect().Descriptor()), m); err != nil {
			return cmp.Or(badSyntax(b.Data), badField(b.Data, m), errors.New("bad JSON: "+words.Clip(err.Error(), maxErrorBytes)))
		}
		return nil
	}
	if err := proto.Unmarshal(b.Data, m); err != nil {
		return errors.New("the payload is neither protobuf nor a JSON object")
	}
	if field := unknownField(m.ProtoReflect()); field != "" {
		return fmt.Errorf("the payload is not a %s that this release knows: it has a %s", m.ProtoReflect().Descriptor().Name(), field)
	}
	return nil
}

// unknownField returns the name of an unknown field in m, or in a time or a duration of m, or "".
func unknownField(m protoreflect.Message) string {
	if unknown := m.GetUnknown(); len(unknown) > 0 {
		number, _, _ := protowire.ConsumeTag(unknown)
		return fmt.Sprintf("field %d", number)
	}
	for i, fields := 0, m.Descriptor().Fields(); i < fields.Len(); i++ {
		if field := fields.Get(i); field.Message() != nil && field.Cardinality() != protoreflect.Repeated && m.Has(field) {
			if inner := unknownField(m.Get(field).Message()); inner != "" {
				return fmt.Sprintf("%s in %s", inner, field.Name())
			}
		}
	}
	return ""
}

// badSyntax says where data stops being JSON. Invalid JSON is not respelled, so protojson might blame a valid "10m" before that point.
func badSyntax(data []byte) error {
	if syntax, bad := errors.AsType[*json.SyntaxError](json.Unmarshal(data, new(json.RawMessage))); bad {
		return fmt.Errorf("bad JSON at byte %d: %w", syntax.Offset, syntax)
	}
	return nil
}

// badField names the first field whose value is not of its type, which protojson's errors do not always do.
func badField(data []byte, m proto.Message) error {
	message := m.ProtoReflect().Descriptor()
	for key, value := range members(data) {
		field := fieldOf(message, key)
		if field != nil && protojson.Unmarshal(respell(fmt.Appendf(nil, "{%q:%s}", key, value), message), m.ProtoReflect().New().Interface()) != nil {
			return fmt.Errorf("bad JSON: %s is %s, and must be %s", key, words.Clip(string(value), 100), expected(field))
		}
	}
	return nil
}

func fieldOf(message protoreflect.MessageDescriptor, key string) protoreflect.FieldDescriptor {
	return cmp.Or(message.Fields().ByJSONName(key), message.Fields().ByTextName(key))
}

func expected(field protoreflect.FieldDescriptor) string {
	switch {
	case field.IsMap():
		return "an object of strings"
	case field.IsList():
		return "a list of strings"
	case isDuration(field):
		return `a duration such as "600s" or "10m"`
	case field.Message() != nil:
		return `a time such as "2030-01-02T15:04:05Z"`
	case field.Enum() != nil:
		var names []string
		for i, values := 1, field.Enum().Values(); i < values.Len(); i++ {
			names = append(names, string(values.Get(i).Name()))
		}
		return strings.Join(names, " or ")
	default:
		return "a " + field.Kind().String()
	}
}

func isDuration(field protoreflect.FieldDescriptor) bool {
	return field.Message() != nil && field.Message().FullName() == "google.protobuf.Duration"
}

// Encode writes a reply in the encoding of b.
func (b Body) Encode(m proto.Message) ([]byte, error) {
	if b.JSON {
		return protojson.Marshal(m)
	}
	return proto.Marshal(m)
}

// CompactJSON returns m in protobuf JSON, without the spaces that protojson adds at random.
func CompactJSON(m proto.Message) (json.RawMessage, error) {
	data, err := protojson.Marshal(m)
	if err != nil {
		return nil, err
	}
	var compact bytes.Buffer
	err = json.Compact(&compact, data)
	return words.PrintableJSON(compact.Bytes()), err
}

// ID finds the id in a JSON request that does not decode, so that its rejection can be matched to it.
func (b Body) ID() string {
	for key, value := range members(b.Data) {
		var id string
		if key == "id" && json.Unmarshal(value, &id) == nil {
			return id
		}
	}
	return ""
}

// members yields the members of a JSON object, up to the first syntax error.
func members(data []byte) func(func(string, json.RawMessage) bool) {
	return func(yield func(string, json.RawMessage) bool) {
		decoder := json.NewDecoder(bytes.NewReader(data))
		if open, err := decoder.Token(); err != nil || open != json.Delim('{') {
			return
		}
		for decoder.More() {
			var value json.RawMessage
			token, err := decoder.Token()
			key, isKey := token.(string)
			if err != nil || !isKey || decoder.Decode(&value) != nil || !yield(key, value) {
				return
			}
		}
	}
}

// respell turns what the command line takes, "10m" and "force", into what protobuf JSON
// takes, "600s" and "ON_DEADLINE_FORCE". Other input passes as it is, so errors point into it.
func respell(data []byte, message protoreflect.MessageDescriptor) []byte {
	var parts []string
	changed := false
	for key, value := range members(data) {
		field := fieldOf(message, key)
		var text string
		if field != nil && json.Unmarshal(value, &text) == nil {
			if strict := strictSpelling(field, text); strict != nil && !bytes.Equal(strict, value) {
				value, changed = strict, true
			}
		}
		name, _ := json.Marshal(key)
		parts = append(parts, string(name)+":"+string(value))
	}
	if !changed || !json.Valid(data) {
		return data
	}
	return []byte("{" + strings.Join(parts, ",") + "}")
}

func strictSpelling(field protoreflect.FieldDescriptor, text string) json.RawMessage {
	if enum := field.Enum(); enum != nil {
		prefix := strings.TrimSuffix(string(enum.Values().Get(0).Name()), "UNSPECIFIED")
		if value := enum.Values().ByName(protoreflect.Name(prefix + strings.ToUpper(text))); value != nil {
			return json.RawMessage(`"` + value.Name() + `"`)
		}
	}
	if isDuration(field) {
		if d, err := time.ParseDuration(text); err == nil {
			strict, _ := protojson.Marshal(durationpb.New(d))
			return strict
		}
	}
	return nil
}
