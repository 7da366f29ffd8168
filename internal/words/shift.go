package words

import "time"

// Shift is a change to a clock: "2h forward".
func Shift(d time.Duration) string {
	if d < 0 {
		return Duration(-d) + " back"
	}
	return Duration(d) + " forward"
}
