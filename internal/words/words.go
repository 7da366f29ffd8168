// Package words formats values for people to read.
package words

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"

	"google.golang.org/protobuf/reflect/protoreflect"
)

// Count formats n with its noun: "1 alloc", "2 allocs", "3 copies".
func Count[N ~int | ~uint32](n N, noun string) string {
	switch {
	case n == 1:
	case strings.HasSuffix(noun, "y"):
		noun = strings.TrimSuffix(noun, "y") + "ies"
	default:
		noun += "s"
	}
	return fmt.Sprintf("%d %s", n, noun)
}

// Alloc returns the word that a kind of cluster has for an alloc. Its plural ends in s.
func Alloc(cluster string) string {
	switch cluster {
	case "kubernetes":
		return "pod"
	default:
		return "allocation"
	}
}

// kinds has the spelling of the kinds of Kubernetes, with which the names of its jobs begin in lower case.
var kinds = map[string]string{"deployment": "Deployment", "replicaset": "ReplicaSet", "statefulset": "StatefulSet", "daemonset": "DaemonSet", "job": "Job"}

// Job returns what a kind of cluster calls the job with this name: "Deployment shop/web", "job shop/web".
func Job(cluster, name string) string {
	switch kind, rest, _ := strings.Cut(name, " "); {
	case cluster == "kubernetes" && kinds[kind] != "":
		return kinds[kind] + " " + rest
	case cluster == "nomad":
		return "job " + name
	default:
		return name
	}
}

// Moves says how many allocs of a job are stopped, in the cluster's words: "2 pods of Deployment shop/web".
func Moves(cluster string, allocs int, job string) string {
	return Count(allocs, Alloc(cluster)) + " of " + Job(cluster, job)
}

// List joins the first few names and counts the rest.
func List(names []string) string {
	const shown = 5
	if len(names) <= shown {
		return strings.Join(names, ", ")
	}
	return fmt.Sprintf("%s and %d more", strings.Join(names[:shown], ", "), len(names)-shown)
}

// Duration formats d with a precision that suits its size: "0.4s", "12s", "5m", "1h30m".
func Duration(d time.Duration) string {
	if d < 10*time.Second {
		return strconv.FormatFloat(max(d, 0).Round(100*time.Millisecond).Seconds(), 'f', -1, 64) + "s"
	}
	text := d.Round(time.Second).String()
	text = strings.Replace(text, "m0s", "m", 1)
	return strings.Replace(text, "h0m", "h", 1)
}

// Time formats t to the second, in its own time zone.
func Time(t time.Time) string { return t.Format("Mon 2006-01-02 15:04:05 MST") }

// Enum returns a value's name in lower case, without its type's prefix: "stopping_system".
func Enum(e protoreflect.Enum) string {
	values := e.Descriptor().Values()
	value := values.ByNumber(e.Number())
	if value == nil {
		return strconv.Itoa(int(e.Number()))
	}
	prefix := strings.TrimSuffix(string(values.Get(0).Name()), "UNSPECIFIED")
	return strings.ToLower(strings.TrimPrefix(string(value.Name()), prefix))
}

// Clip shortens untrusted text to about limit bytes of valid UTF-8.
func Clip(text string, limit int) string {
	if len(text) > limit {
		text = text[:limit] + "..."
	}
	return strings.ToValidUTF8(text, "\uFFFD")
}

// Tail returns about the last limit bytes of untrusted text, as valid UTF-8.
func Tail(text string, limit int) string {
	return strings.ToValidUTF8(text[max(len(text)-limit, 0):], "\uFFFD")
}

// Printable escapes the characters that could control a terminal or start a new line. It keeps the zero-width joiner
// and non-joiner, which are part of the spelling of Persian and other languages.
func Printable(text string) string {
	var b strings.Builder
	for _, r := range text {
		if isGraphic(r) || unicode.Is(unicode.Join_Control, r) {
			b.WriteRune(r)
		} else {
			b.WriteString(strings.Trim(strconv.QuoteRuneToASCII(r), "'"))
		}
	}
	return b.String()
}

func isGraphic(r rune) bool { return unicode.IsGraphic(r) && r != utf8.RuneError }

// IsGraphic reports whether text is valid UTF-8 that has no control or format character, not even a joiner.
func IsGraphic(text string) bool {
	return !strings.ContainsFunc(text, func(r rune) bool { return !isGraphic(r) })
}

// Quote puts double quotes around what a person has typed. Unlike %q, it escapes only what [Printable] does.
func Quote(text string) string { return `"` + Printable(text) + `"` }

// PrintableJSON does what [Printable] does for one line of JSON, without changing the value that it encodes.
// JSON encoders escape only the ASCII control characters.
func PrintableJSON(line []byte) []byte {
	escaped := make([]byte, 0, len(line))
	for _, r := range string(line) {
		if unicode.IsGraphic(r) {
			escaped = utf8.AppendRune(escaped, r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			escaped = fmt.Appendf(escaped, `\u%04x`, unit)
		}
	}
	return escaped
}

// ShortID abbreviates a long id, as Nomad and git do.
func ShortID(id string) string {
	if runes := []rune(id); len(runes) > 12 {
		return string(runes[:8])
	}
	return id
}

// Shift describes a jump of a clock: "2h forward".
func Shift(d time.Duration) string {
	if d < 0 {
		return Duration(-d) + " back"
	}
	return Duration(d) + " forward"
}

var plainWord = regexp.MustCompile(`^[\w./:=,@-]+$`)

// Command returns a command line that a POSIX shell reads as exactly these arguments. Every command that ebb offers is made here.
func Command(args ...string) string {
	quoted := make([]string, len(args))
	for i, arg := range args {
		if quoted[i] = arg; !plainWord.MatchString(arg) {
			quoted[i] = "'" + strings.ReplaceAll(arg, "'", `'\''`) + "'"
		}
	}
	return strings.Join(quoted, " ")
}

// InSentence sets a command apart from the text around it. It puts no quotes around a command that has its own,
// since a shell would take the two kinds for pairs if they were copied together.
func InSentence(command string) string {
	if strings.Contains(command, "'") {
		return "the command  " + command + " "
	}
	return "'" + command + "'"
}

// IsPlain reports whether text can stand in a command line as it is: a shell reads it as one word, and a command not as a flag.
func IsPlain(text string) bool { return plainWord.MatchString(text) && text[0] != '-' }
