package kubernetes

import (
	"strings"
	"unicode/utf8"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/ebb/ebb/internal/driver"
)

// sanitizeReport makes all of a report UTF-8. Over protobuf the API server takes any bytes in fields such as an
// owner's name, and one record that could not be encoded would fail every commit to the mirror.
func sanitizeReport(r driver.Report) driver.Report {
	sanitizeEach(r.Nodes)
	sanitizeEach(r.Jobs)
	sanitizeEach(r.Allocs)
	sanitizeEach(r.Budgets)
	for i, id := range r.DeletedJobs {
		r.DeletedJobs[i] = validUTF8(id)
	}
	return r
}

func validUTF8(text string) string { return strings.ToValidUTF8(text, "\ufffd") }

func sanitizeEach[M proto.Message](records []M) {
	for _, record := range records {
		sanitize(record.ProtoReflect())
	}
}

// sanitize writes only to a record that is broken, and so has never been handed on. Labels are checked by the server.
func sanitize(m protoreflect.Message) {
	m.Range(func(field protoreflect.FieldDescriptor, value protoreflect.Value) bool {
		switch {
		case field.IsMap():
		case field.IsList():
			for i, list := 0, value.List(); i < list.Len(); i++ {
				sanitizeValue(field, list.Get(i), func(v protoreflect.Value) { list.Set(i, v) })
			}
		default:
			sanitizeValue(field, value, func(v protoreflect.Value) { m.Set(field, v) })
		}
		return true
	})
}

func sanitizeValue(field protoreflect.FieldDescriptor, value protoreflect.Value, set func(protoreflect.Value)) {
	if field.Kind() == protoreflect.MessageKind {
		sanitize(value.Message())
	} else if field.Kind() == protoreflect.StringKind && !utf8.ValidString(value.String()) {
		set(protoreflect.ValueOfString(validUTF8(value.String())))
	}
}
