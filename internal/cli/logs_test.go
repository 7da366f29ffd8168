package cli

import (
	"strings"
	"testing"
)

func TestALogLineIsOneLineOfPrintableTextWhateverItsMessage(t *testing.T) {
	const text = "a\x1b[2J\u009b\u202e\u2028\x00\xff\r\nb"
	for _, format := range []string{"json", "console"} {
		var out strings.Builder
		log, err := (&logFlags{level: "info", format: format}).logger(&out)
		if err != nil {
			t.Fatal(err)
		}
		log.Warn().Str("field", text).Msg(text)
		line, ended := strings.CutSuffix(out.String(), "\n")
		if !ended || strings.Count(line, "[2J") != 2 || strings.ContainsFunc(line, func(r rune) bool { return r < ' ' || r > '~' && r != '\ufffd' }) {
			t.Errorf("in %s it is %q", format, out.String())
		}
	}
}
