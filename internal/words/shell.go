package words

import (
	"regexp"
	"strings"
)

var plainWord = regexp.MustCompile(`^[\w./:=,@-]+$`)

// Quote makes one word of text for a POSIX shell.
func Quote(text string) string {
	if plainWord.MatchString(text) {
		return text
	}
	return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'"
}
