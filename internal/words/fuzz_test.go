package words

import (
	"encoding/json"
	"strings"
	"testing"
	"unicode"
	"unicode/utf8"
)

func hasControlCharacters(text string) bool {
	return !utf8.ValidString(text) || strings.ContainsFunc(text, func(r rune) bool { return unicode.In(r, unicode.Cc, unicode.Bidi_Control, unicode.Zl, unicode.Zp) })
}

func FuzzTextFromOutside(f *testing.F) {
	for _, text := range []string{"nœud-節点", "a\x1b[2J\r\n\x00\x7f\u009b", "\u202e\u2066\u200f\u061c\u2028", "\xff\xc3", `\"`, "\U000e0041\U0001f30a"} {
		f.Add(text, uint8(3))
	}
	f.Fuzz(func(t *testing.T, text string, limit uint8) {
		if shown := Printable(text); hasControlCharacters(shown) || Printable(shown) != shown {
			t.Errorf("it is shown as %q", shown)
		}
		if clipped := Clip(text, int(limit)); !utf8.ValidString(clipped) || len(clipped) > 2*int(limit)+4 {
			t.Errorf("it is clipped to %q", clipped)
		}
		var want, got string
		data, _ := json.Marshal(text)
		shown := PrintableJSON(data)
		if json.Unmarshal(data, &want) != nil || json.Unmarshal(shown, &got) != nil || got != want || hasControlCharacters(string(shown)) {
			t.Errorf("in JSON it is shown as %q", shown)
		}
	})
}
