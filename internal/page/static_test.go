package page

import (
	"io/fs"
	"regexp"
	"testing"
)

// The browser tests use Chromium, so they cannot notice these features. Each is missing from Safari 16.0.
func TestThePageAvoidsWhatSafari16Lacks(t *testing.T) {
	lacking := map[string]*regexp.Regexp{
		"static/*.js": regexp.MustCompile(`AbortSignal\.any|\.groupBy\(|withResolvers|fromAsync|checkVisibility|URL\.(parse|canParse)|\(\?<[=!]|[pP]opover`),
		// The last two are a nested rule, and a text for screen readers with no plain declaration before it.
		"static/*.css": regexp.MustCompile(`light-dark\(|color-mix\(|:dir\(|@scope|@starting-style|&|\{\s*content: "[^"]*" /`),
	}
	for pattern, feature := range lacking {
		names, _ := fs.Glob(static, pattern)
		if len(names) == 0 {
			t.Errorf("no file matches %s", pattern)
		}
		for _, name := range names {
			text, _ := static.ReadFile(name)
			if used := feature.FindAll(text, -1); used != nil {
				t.Errorf("%s uses %q", name, used)
			}
		}
	}
}
