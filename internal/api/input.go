package api

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/ebb/ebb/internal/wire"
	"github.com/ebb/ebb/internal/words"
)

// maxParameter is far above the length of any id or name.
const maxParameter = 1 << 10

// read fills m from a request: from the body of a POST, or from the parameters of a GET.
func (c *call) read(rt *route, m proto.Message) error {
	parameters, err := parametersOf(c.r, rt, m.ProtoReflect().Descriptor().Fields())
	if err != nil {
		return err
	}
	if rt.method == http.MethodGet {
		if err := (wire.Body{Data: parameters, JSON: true}).Decode(m); err != nil {
			return failf(http.StatusBadRequest, "%s", strings.Replace(err.Error(), "bad JSON", "bad parameter", 1))
		}
		return nil
	}
	data, err := c.body()
	if err != nil {
		return err
	}
	// The Content-Type is ignored, since curl calls every body a form.
	body := wire.BodyOf("application/json", data)
	if len(body.Data) == 0 {
		return nil
	} else if !utf8.Valid(data) || bytes.IndexByte(data, 0) >= 0 {
		return failf(http.StatusBadRequest, "the body is not JSON in UTF-8")
	} else if err := body.Decode(m); err != nil {
		return failf(http.StatusBadRequest, "%v", err)
	}
	return nil
}

func (c *call) body() ([]byte, error) {
	control := http.NewResponseController(c.w)
	_ = control.SetReadDeadline(time.Now().Add(ioTimeout))
	data, err := io.ReadAll(http.MaxBytesReader(c.w, c.r.Body, maxBody))
	if _, large := errors.AsType[*http.MaxBytesError](err); large {
		return nil, failf(http.StatusRequestEntityTooLarge, "the body is over the limit of %d bytes", maxBody)
	} else if err != nil {
		return nil, failf(http.StatusBadRequest, "the body did not arrive whole within %s: %v", ioTimeout, err)
	}
	// The server goes on reading to notice a client that leaves, and would end the call at the deadline.
	_ = control.SetReadDeadline(time.Time{})
	return data, nil
}

// parametersOf returns the parameters in a request's path and query as a JSON object. It refuses one that is unknown or empty,
// since a typo or an unset variable must not weaken a check.
func parametersOf(r *http.Request, rt *route, fields protoreflect.FieldDescriptors) ([]byte, error) {
	given, err := url.ParseQuery(r.URL.RawQuery)
	if err != nil {
		return nil, failf(http.StatusBadRequest, "bad query: %s", words.Clip(err.Error(), 100))
	}
	byField := map[protoreflect.FieldDescriptor][]string{}
	for name, values := range given {
		field := fields.ByJSONName(name)
		if field == nil {
			field = fields.ByTextName(name)
		}
		if field == nil || !slices.ContainsFunc(rt.parameters, func(p parameter) bool { return p.name == field.JSONName() && !rt.inPath(p) }) {
			return nil, failf(http.StatusBadRequest, "%s has no query parameter %q", rt.path, words.Clip(name, 100))
		}
		byField[field] = append(byField[field], values...)
	}
	for _, p := range rt.parameters {
		if rt.inPath(p) {
			byField[fields.ByJSONName(p.name)] = []string{r.PathValue(p.name)}
		}
	}
	object := map[string]json.RawMessage{}
	for field, values := range byField {
		if object[field.JSONName()], err = parameterJSON(field, values); err != nil {
			return nil, failf(http.StatusBadRequest, "the parameter %s %v", field.JSONName(), err)
		}
	}
	return json.Marshal(object)
}

func parameterJSON(field protoreflect.FieldDescriptor, values []string) (json.RawMessage, error) {
	switch on, notBool := strconv.ParseBool(values[0]); {
	case slices.ContainsFunc(values, func(v string) bool { return v == "" || len(v) > maxParameter || !utf8.ValidString(v) }):
		return nil, errors.New("is empty, is over 1 KiB, or is not UTF-8")
	case field.IsList():
		return json.Marshal(values)
	case len(values) > 1:
		return nil, errors.New("is given more than once")
	case field.Kind() == protoreflect.BoolKind && notBool == nil:
		return json.Marshal(on)
	default:
		return json.Marshal(values[0])
	}
}
