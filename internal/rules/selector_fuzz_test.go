package rules_test

import (
	"strings"
	"testing"
	"unicode/utf8"

	"k8s.io/apimachinery/pkg/labels"

	"github.com/ebb/ebb/internal/rules"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// A selector that is read only in part chooses more nodes than were meant.
func FuzzSelector(f *testing.F) {
	for _, text := range []string{"pool=gpu", "a.io/b != c, !d", "zone in (a,b),tier notin (x)", "cores>4", "a in ()", "a=", " ", "a=\xff"} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		err := rules.CheckDrainRequest(&ebbv1.DrainRequest{Selector: text}, rules.FieldName)
		if err != nil {
			if len(err.Error()) > 3000 || !utf8.ValidString(err.Error()) {
				t.Fatalf("its error has %d bytes: %.200q", len(err.Error()), err)
			}
			return
		}
		selector, err := labels.Parse(text)
		if err != nil || selector.Empty() {
			t.Fatalf("it is accepted, and chooses every node: %v", err)
		}
		if longer, err := labels.Parse(text + ",one-more-term"); err == nil && !strings.Contains(longer.String(), "one-more-term") {
			t.Fatalf("it is accepted, and read only as far as %q", longer)
		}
		// A trigger's selector is stored as it prints.
		if again, err := labels.Parse(selector.String()); err != nil || again.Matches(labels.Set{}) != selector.Matches(labels.Set{}) {
			t.Fatalf("it prints as %q, which reads back as %q, %v", selector, again, err)
		}
	})
}
