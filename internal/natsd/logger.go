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
	// ranOut is set once a write has failed for want of room. For a consumer's, the log is the only sign.
	ranOut atomic.Bool
}

func (l *logger) Noticef(format string, v ...any) { l.log.Debug().Msgf(format, v...) }
func (l *logger) Warnf(format string, v ...any)   { l.trouble(l.log.Warn(), format, v) }
func (l *logger) Errorf(format string, v ...any)  { l.trouble(l.log.Error(), format, v) }
func (*logger) Debugf(string, ...any)             {}
func (*logger) Tracef(string, ...any)             {}

func (l *logger) Fatalf(format string, v ...any) {
	l.Errorf(format, v...)
	select {
	case l.fatal <- fmt.Errorf(format, v...):
	default:
	}
}

// trouble goes by the errors and not by the text, which can have a client's words in it.
func (l *logger) trouble(line *zerolog.Event, format string, v []any) {
	for _, value := range v {
		if err, ok := value.(error); ok && NoRoom(err) {
			l.ranOut.Store(true)
		}
	}
	line.Msgf(format, v...)
}
