package cli

import (
	"bytes"
	"io"
	"time"

	"github.com/rs/zerolog"
	"github.com/spf13/pflag"

	"github.com/ebb/ebb/internal/words"
)

type logFlags struct{ level, format string }

func (f *logFlags) add(flags *pflag.FlagSet) {
	flags.StringVar(&f.level, "log-level", "info", "debug, info, warn or error")
	flags.StringVar(&f.format, "log-format", "", "json or console (default: console on a terminal)")
}

func (f *logFlags) logger(w io.Writer) (zerolog.Logger, error) {
	level, err := zerolog.ParseLevel(f.level)
	if err != nil || level < zerolog.DebugLevel || level > zerolog.ErrorLevel {
		return zerolog.Logger{}, exitf(exitUsage, "--log-level %q is not debug, info, warn or error", f.level)
	}
	switch terminal := isTerminal(w); {
	case f.format == "console" || f.format == "" && terminal:
		w = zerolog.ConsoleWriter{Out: w, NoColor: !terminal, TimeFormat: time.TimeOnly, FormatPrepare: escapeMessage}
	case f.format != "json" && f.format != "":
		return zerolog.Logger{}, exitf(exitUsage, "--log-format %q is neither json nor console", f.format)
	default:
		w = jsonLog{w}
	}
	zerolog.TimeFieldFormat = "2006-01-02T15:04:05.000Z07:00"
	return zerolog.New(zerolog.SyncWriter(w)).Level(level).With().Timestamp().Logger(), nil
}

// escapeMessage makes a log message printable. The console writer quotes fields but not the message,
// and the embedded NATS server puts text from its clients there.
func escapeMessage(line map[string]any) error {
	if message, ok := line[zerolog.MessageFieldName].(string); ok {
		line[zerolog.MessageFieldName] = words.Printable(message)
	}
	return nil
}

// jsonLog makes each line printable, since a log in JSON is read on terminals too.
type jsonLog struct{ out io.Writer }

func (l jsonLog) Write(line []byte) (int, error) {
	_, err := l.out.Write(append(words.PrintableJSON(bytes.TrimSuffix(line, []byte("\n"))), '\n'))
	return len(line), err
}
