package state

import (
	"errors"
	"fmt"
	"regexp"
	"strings"
	"time"

	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// Each error in this file is printed after the text that it is about, so it reads as the rest of that sentence.

// MaxWindowBytes is the longest that a job's window may be written.
const MaxWindowBytes = 256

var windowForm = regexp.MustCompile(`^\s*(?:([^\d]+?),?\s+)?(\d[\d:]*)\s*[-–]\s*(\d[\d:]*)(?:\s+(\S+))?\s*$`)

// ParseWindows reads a job's windows, with semicolons between them: "mon-fri 22:00-05:00 Europe/Berlin; sun 00:00-24:00 Europe/Berlin".
// A window without days is open on every day, and one without a time zone goes by UTC.
func ParseWindows(text string) (windows Windows, err error) {
	if len(text) > MaxWindowBytes {
		return nil, fmt.Errorf("is over the limit of %d bytes", MaxWindowBytes)
	}
	for part := range strings.SplitSeq(strings.TrimRight(text, "; \n"), ";") {
		w, err := parseWindow(part)
		if err != nil {
			return nil, err
		}
		windows = append(windows, w)
	}
	return windows, nil
}

func parseWindow(text string) (window, error) {
	parts := windowForm.FindStringSubmatch(text)
	if parts == nil {
		return window{}, errors.New("is not a window such as 22:00-05:00 or sat,sun 02:00-06:00 Europe/Berlin")
	}
	w, errs := &ebbv1.Window{}, make([]error, len(parts))
	if parts[1] != "" {
		w.Days, errs[1] = ParseDays(parts[1])
	}
	w.From, errs[2] = ParseTimeOfDay(parts[2])
	w.To, errs[3] = ParseTimeOfDay(parts[3])
	w.Timezone, errs[4] = ParseZone(parts[4])
	for i, err := range errs {
		if err != nil {
			return window{}, fmt.Errorf("has %q, which %w", parts[i], err)
		}
	}
	zone, err := time.LoadLocation(w.Timezone)
	return window{w, zone}, err
}

// ParseDays reads days and ranges of them, with commas: "mon-thu, Saturday".
func ParseDays(text string) (days []uint32, err error) {
	for part := range strings.SplitSeq(text, ",") {
		from, to, isRange := strings.Cut(part, "-")
		if !isRange {
			to = from
		}
		first, last := weekday(from), weekday(to)
		if first < 0 || last < 0 {
			return nil, errors.New("is not a day such as mon or Monday, or a range such as mon-fri")
		}
		for day := first; day <= first+(last-first+7)%7; day++ {
			days = append(days, uint32(day%7))
		}
	}
	return days, nil
}

func weekday(text string) time.Weekday {
	text = strings.ToLower(strings.TrimSpace(text))
	for day := time.Sunday; day <= time.Saturday; day++ {
		if len(text) >= 3 && strings.HasPrefix(strings.ToLower(day.String()), text) {
			return day
		}
	}
	return -1
}

// ParseTimeOfDay reads a time such as 22:30.
func ParseTimeOfDay(text string) (minutes uint32, err error) {
	if text == "24:00" {
		return 0, nil
	}
	t, err := time.Parse("15:04", text)
	if err != nil {
		return 0, errors.New("is not a time of day such as 06:00 or 22:30")
	}
	return uint32(t.Hour()*60 + t.Minute()), nil
}

// ParseZone checks the name of a time zone.
func ParseZone(text string) (string, error) {
	// The local time zone is refused, because it could change when a coordinator on another machine becomes the leader.
	if _, err := time.LoadLocation(text); err != nil || text == "Local" || text == "localtime" {
		return "", errors.New("is not a time zone such as Europe/Berlin or UTC")
	}
	return text, nil
}
