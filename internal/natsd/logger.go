package natsd

import (
	"fmt"
	"strings"
	"sync/atomic"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/rs/zerolog"
)

// logger implements server.Logger.
type logger struct {
	log   zerolog.Logger
	fatal chan error
	// diskFull is set once a write has failed for lack of space. When a consumer's write fails, the log is the only sign.
	diskFull atomic.Bool
	logins   zerolog.Sampler
}

func (l *logger) Noticef(format string, v ...any) { l.log.Debug().Msgf(format, v...) }
func (l *logger) Warnf(format string, v ...any)   { l.logProblem(l.log.Warn(), format, v) }
func (l *logger) Errorf(format string, v ...any)  { l.logProblem(l.log.Error(), format, v) }
func (*logger) Debugf(string, ...any)             {}
func (*logger) Tracef(string, ...any)             {}

func (l *logger) Fatalf(format string, v ...any) {
	l.Errorf(format, v...)
	select {
	case l.fatal <- fmt.Errorf(format, v...):
	default:
	}
}

// logProblem logs a line and notices a full disk. It inspects the error values and not the text, which a client can influence.
func (l *logger) logProblem(line *zerolog.Event, format string, v []any) {
	for _, value := range v {
		if err, ok := value.(error); ok && DiskFull(err) {
			l.diskFull.Store(true)
		}
	}
	switch text := fmt.Sprintf(format, v...); {
	case strings.HasPrefix(text, "Auth callout violation"):
		// The callout has logged the cause.
	case (strings.Contains(text, server.ErrAuthentication.Error()) || strings.Contains(text, "Readloop processing time")) && !l.logins.Sample(zerolog.WarnLevel):
		// NATS logs these for each login that is refused or has to wait, and a fleet may be trying.
	default:
		line.Msg(text)
	}
}
