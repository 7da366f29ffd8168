package driver

import "context"

// Recorder is a driver that can keep one small text in its cluster, where another ebb on that cluster finds it.
// An error that wraps ErrRefused names the permission that is missing.
type Recorder interface {
	// ReadRecord returns the text, or "" if there is none.
	ReadRecord(ctx context.Context) (string, error)
	// WriteRecord replaces the text.
	WriteRecord(ctx context.Context, text string) error
	// RemoveRecord removes the text, if there is one.
	RemoveRecord(ctx context.Context) error
}
