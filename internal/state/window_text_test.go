package state

import (
	"strings"
	"testing"
	"time"
)

func TestAJobsWindowIsReadAsPeopleTypeIt(t *testing.T) {
	tuesday := time.Date(2030, 1, 1, 12, 0, 0, 0, time.UTC)
	for text, want := range map[string]string{
		"22:00-05:00":                        "Tue 22:00",
		"2:00 - 6:00 UTC":                    "Wed 02:00",
		"00:00-24:00":                        "Tue 12:00",
		"Sat, Sun 02:00–06:00":               "Sat 02:00",
		"sat,sun, 02:00-06:00 Europe/Berlin": "Sat 01:00",
		"Friday-Monday 23:00-01:00":          "Fri 23:00",
		"mon 22:00-13:00":                    "Tue 12:00",
		"sun 01:00-02:00; thu 03:00-04:00;":  "Thu 03:00",
		"sat":                                "is not a window such as",
		"0 2 * * 6":                          "is not a window such as",
		"sat 2am-6am":                        "is not a window such as",
		";":                                  "is not a window such as",
		"22-05":                              `has "22", which is not a time of day`,
		"25:00-06:00":                        `has "25:00", which is not a time of day`,
		"weekdays 02:00-06:00":               `has "weekdays", which is not a day`,
		"02:00-06:00 Berlin":                 `has "Berlin", which is not a time zone`,
		"02:00-06:00 Local":                  `has "Local", which is not a time zone`,
		strings.Repeat("02:00-06:00;", 30):   "over the limit of 256 bytes",
	} {
		windows, err := ParseWindows(text)
		got := windows.Opening(tuesday, new(time.Duration)).UTC().Format("Mon 15:04")
		if err != nil {
			got = err.Error()
		}
		if !strings.Contains(got, want) {
			t.Errorf("%q gives %q, want %q", text, got, want)
		}
	}
}
