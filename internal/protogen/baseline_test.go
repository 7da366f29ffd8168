package main

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

func must[T any](value T, err error) func(*testing.T) T {
	return func(t *testing.T) T {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
		return value
	}
}

func TestTheMessagesKeepAllThatTheirBaselineHas(t *testing.T) {
	const root = "../../proto"
	baseline, current := must(readBaseline(root))(t), facts(must(compile(t.Context(), root))(t))
	if err := checkKept(baseline, current); err != nil {
		t.Fatal(err)
	}
	if added := without(current, baseline); len(added) > 0 {
		t.Errorf("run go generate ./... and commit proto/%s, which does not yet hold later releases to\n\t%s", baselineFile, strings.Join(added, "\n\t"))
	}
}

const released = `syntax = "proto3";
package shop.v1;
option go_package = "example.com/shop";
message Order {
  string order_id = 1;
  optional bool gift = 2;
  repeated Line lines = 3;
  map<string, int32> stock = 4;
  oneof payment { string card = 5; string voucher = 6; }
  State state = 7;
  message Line { uint32 count = 1; }
}
message Ping {}
enum State { STATE_UNSPECIFIED = 0; STATE_PAID = 1; }
enum Size { SIZE_UNSPECIFIED = 0; }
`

// change makes the baseline of the released file, and extends it after an edit. It returns the lines that it had and has.
func change(t *testing.T, from, to string) (before, after []string, err error) {
	t.Helper()
	root := t.TempDir()
	extend := func(source string) ([]string, error) {
		path := filepath.Join(root, "shop", "v1", "shop.proto")
		must(0, os.MkdirAll(filepath.Dir(path), 0o700))(t)
		must(0, os.WriteFile(path, []byte(source), 0o600))(t)
		err := extendBaseline(root, must(compile(t.Context(), root))(t))
		return must(readBaseline(root))(t), err
	}
	before = must(extend(released))(t)
	after, err = extend(strings.Replace(released, from, to, 1))
	return before, after, err
}

func TestABreakingChangeIsNamedAndStaysOutOfTheBaseline(t *testing.T) {
	for name, c := range map[string]struct{ from, to, names string }{
		"field removed":         {"string order_id = 1;", "reserved 1;", "Order.order_id"},
		"field renamed":         {"order_id = 1", `id = 1 [json_name = "orderId"]`, "Order.order_id"},
		"field renumbered":      {"order_id = 1", "order_id = 8", "Order.order_id"},
		"field retyped":         {"string order_id", "bytes order_id", "Order.order_id"},
		"nested field retyped":  {"uint32 count", "int32 count", "Line.count"},
		"another message":       {"repeated Line", "repeated Ping", "Order.lines"},
		"another enum":          {"State state", "Size state", "Order.state"},
		"map's key retyped":     {"<string, int32>", "<int32, int32>", "Order.stock"},
		"map's value retyped":   {"<string, int32>", "<string, int64>", "Order.stock"},
		"made repeated":         {"string order_id", "repeated string order_id", "Order.order_id"},
		"made single":           {"repeated Line", "Line", "Order.lines"},
		"made optional":         {"string order_id", "optional string order_id", "Order.order_id"},
		"no longer optional":    {"optional bool", "bool", "Order.gift"},
		"moved out of a oneof":  {"string voucher = 6; }", "} string voucher = 6;", "Order.voucher"},
		"moved into a oneof":    {"}\n  State state = 7;", "State state = 7; }", "Order.state"},
		"oneof renamed":         {"oneof payment", "oneof paid", "Order.card"},
		"JSON name changed":     {"order_id = 1", `order_id = 1 [json_name = "id"]`, "Order.order_id"},
		"message removed":       {"message Ping {}", "", "Ping"},
		"message renamed":       {"message Ping", "message Pong", "Ping"},
		"enum renamed":          {"enum Size", "enum Bulk", "Size"},
		"enum value removed":    {"STATE_PAID = 1;", "", "STATE_PAID"},
		"enum value renamed":    {"STATE_PAID", "STATE_SETTLED", "STATE_PAID"},
		"enum value renumbered": {"STATE_PAID = 1", "STATE_PAID = 2", "STATE_PAID"},
		"package renamed":       {"shop.v1", "shop.v2", "shop.v1.Order"},
		"Go package moved":      {"example.com/shop", "example.com/store", "shop.proto"},
	} {
		if before, after, err := change(t, c.from, c.to); err == nil || !strings.Contains(err.Error(), c.names) || !slices.Equal(before, after) {
			t.Errorf("%s: got %v, want an error that names %s and the baseline as it was", name, err, c.names)
		}
	}
}

func TestAnAdditionJoinsTheBaseline(t *testing.T) {
	for _, c := range []struct{ after, add, want string }{
		{"State state = 7;", "string gift_note = 8;", "shop.v1.Order.gift_note field 8 string json=giftNote"},
		{"string voucher = 6;", "bool cash = 8;", "shop.v1.Order.cash field 8 oneof=payment bool json=cash"},
		{"STATE_PAID = 1;", "STATE_SENT = 2;", "shop.v1.State.STATE_SENT value 2"},
		{"message Ping {}", "message Pong {}", "shop.v1.Pong message"},
	} {
		before, after, err := change(t, c.after, c.after+c.add)
		if added := without(after, before); err != nil || !slices.Equal(added, []string{c.want}) {
			t.Errorf("%s adds %q, %v; want %q", c.add, added, err, c.want)
		}
	}
}
