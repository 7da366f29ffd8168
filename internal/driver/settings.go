package driver

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/ebb/ebb/internal/state"
	"github.com/ebb/ebb/internal/words"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// A workload configures how ebb treats it with these meta keys or annotations.
// BeforeMoveKey only names a step of the policy, so that a workload's owner cannot make ebb run another command or call another address.
const (
	SettingPrefix  = "ebb."
	maxParallelKey = SettingPrefix + "max-parallel"
	orderKey       = SettingPrefix + "order"
	surgeKey       = SettingPrefix + "surge"
	keepCopyKey    = SettingPrefix + "keep-copy"
	BeforeMoveKey  = SettingPrefix + "before-move"
	WindowKey      = SettingPrefix + "window"
	maxWarnings    = 5
	// maxGateBytes is more than a valid step name or window has, so a value that is clipped to it stays invalid.
	maxGateBytes = 2 * state.MaxWindowBytes
)

// ApplySettings applies ebb's settings to a job. Later layers override earlier ones. An invalid setting leaves the
// safe default and adds a warning. The caller must set the job's Count and SurgeRefusal first.
func ApplySettings(job *ebbv1.Job, layers ...map[string]string) {
	settings := map[string]string{}
	for _, layer := range layers {
		maps.Copy(settings, layer)
	}
	warn := func(format string, args ...any) {
		if len(job.Warnings) < maxWarnings {
			job.Warnings = append(job.Warnings, fmt.Sprintf(format, args...))
		}
	}
	for _, key := range slices.Sorted(maps.Keys(settings)) {
		switch value := strings.TrimSpace(settings[key]); {
		case key == maxParallelKey:
			if n, err := strconv.ParseUint(value, 10, 32); err == nil {
				job.MaxParallel = uint32(n)
			} else {
				job.MaxParallel = min(job.MaxParallel, 1)
				warn("%s is %q, which is not a count; using %d", key, words.Clip(value, 40), job.MaxParallel)
			}
		case key == orderKey:
			if n, err := strconv.ParseInt(value, 10, 32); err == nil {
				job.Order = int32(n)
			} else {
				warn("%s is %q, which is not a whole number; using 0", key, words.Clip(value, 40))
			}
		case key == surgeKey:
			n, ok := surgeOf(value, job.Count)
			if job.Surge, job.SurgeOnRequest = n, false; !ok {
				warn("%s is %q, which is neither a count nor a percentage; it does not surge", key, words.Clip(value, 40))
			} else if n > 0 && job.SurgeRefusal != "" {
				job.Surge = 0
				warn("%s is refused, since %s; it moves within its budget", key, job.SurgeRefusal)
			}
			// The refusal is already in a warning, or the job did not ask to surge.
			job.SurgeRefusal = ""
		case key == keepCopyKey:
			keep, err := strconv.ParseBool(value)
			if job.SparesLastCopy = err == nil && !keep; err != nil {
				warn("%s is %q, which is neither true nor false; using true", key, words.Clip(value, 40))
			}
		case key == BeforeMoveKey:
			// The rules hold the job's moves if this value or the next is invalid.
			job.BeforeMove = words.Clip(value, maxGateBytes)
		case key == WindowKey:
			job.Window = words.Clip(value, maxGateBytes)
		case strings.HasPrefix(key, SettingPrefix):
			warn("%q is none of %s, %s, %s, %s, %s and %s, so it is ignored", words.Clip(key, 40), BeforeMoveKey, keepCopyKey, maxParallelKey, orderKey, surgeKey, WindowKey)
		}
	}
}

// surgeOf parses a number of copies, or a percentage of count that it rounds up. The result is at most count.
func surgeOf(value string, count uint32) (uint32, bool) {
	number, percent := strings.CutSuffix(value, "%")
	n, err := strconv.ParseUint(strings.TrimSpace(number), 10, 32)
	if err != nil {
		return 0, false
	}
	if percent {
		n = (n*uint64(count) + 99) / 100
	}
	return uint32(min(n, uint64(count))), true
}
