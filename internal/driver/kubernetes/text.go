package kubernetes

import (
	"strings"
	"unicode/utf8"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/ebb/ebb/internal/driver"
)

// mendText makes all of a report UTF-8. Over protobuf the API server takes any bytes in fields such as an
// owner's name, and one record that could not be encoded would fail every commit to the mirror.
func mendText(r driver.Report) driver.Report {
	mendEach(r.Nodes)
	mendEach(r.Jobs)
	mendEach(r.Allocs)
	mendEach(r.Budgets)
	for i, id := range r.DeletedJobs {
		r.DeletedJobs[i] = valid(id)
	}
	return r
}

func valid(text string) string { return strings.ToValidUTF8(text, "\ufffd") }

func mendEach[M proto.Message](records []M) {
	for _, record := range records {
		mend(record.ProtoReflect())
	}
}

// mend writes only to a record that is broken, and so has never been handed on. Labels are checked by the server.
func mend(m protoreflect.Message) {
	m.Range(func(field protoreflect.FieldDescriptor, value protoreflect.Value) bool {
		switch {
		case field.IsMap():
		case field.IsList():
			for i, list := 0, value.List(); i < list.Len(); i++ {
				mendValue(field, list.Get(i), func(v protoreflect.Value) { list.Set(i, v) })
			}
		default:
			mendValue(field, value, func(v protoreflect.Value) { m.Set(field, v) })
		}
		return true
	})
}

func mendValue(field protoreflect.FieldDescriptor, value protoreflect.Value, set func(protoreflect.Value)) {
	if field.Kind() == protoreflect.MessageKind {
		mend(value.Message())
	} else if field.Kind() == protoreflect.StringKind && !utf8.ValidString(value.String()) {
		set(protoreflect.ValueOfString(valid(value.String())))
	}
}
