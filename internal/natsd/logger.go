package natsd

import (
	"fmt"
	"sync/atomic"

	"github.com/rs/zerolog"
)

// logger implements server.Logger.
type logger struct {
	log   zerolog.Logger
	fatal chan error
	// diskFull is set once a write has failed for lack of space. When a consumer's write fails, the log is the only sign.
	diskFull atomic.Bool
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
	line.Msgf(format, v...)
}
