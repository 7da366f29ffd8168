package driver

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/ebb/ebb/internal/words"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// The meta keys or annotations by which a workload tunes its own treatment.
const (
	SettingPrefix  = "ebb."
	maxParallelKey = SettingPrefix + "max-parallel"
	orderKey       = SettingPrefix + "order"
	surgeKey       = SettingPrefix + "surge"
	keepCopyKey    = SettingPrefix + "keep-copy"
	maxWarnings    = 5
)

// ApplySettings applies ebb's settings to a job. Each layer's word counts over those before it.
// A setting that cannot be read leaves the safe default, and a warning. The job's count and SurgeRefusal are set first.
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
			// It has been said, or was not asked for.
			job.SurgeRefusal = ""
		case key == keepCopyKey:
			keep, err := strconv.ParseBool(value)
			if job.SparesLastCopy = err == nil && !keep; err != nil {
				warn("%s is %q, which is neither true nor false; using true", key, words.Clip(value, 40))
			}
		case strings.HasPrefix(key, SettingPrefix):
			warn("%q is none of %s, %s, %s and %s, and counts for nothing", words.Clip(key, 40), keepCopyKey, maxParallelKey, orderKey, surgeKey)
		}
	}
}

// surgeOf reads a count, or a percentage of one, rounded up. More than the whole is of no use.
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
