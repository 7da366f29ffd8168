package cluster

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
	maxWarnings    = 5
)

// Tune applies ebb's settings to a job. Each layer's word counts over those before it.
// A setting that cannot be read leaves the safe default, and a warning.
func Tune(job *ebbv1.Job, layers ...map[string]string) {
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
		case strings.HasPrefix(key, SettingPrefix):
			warn("%q is neither %s nor %s, and counts for nothing", words.Clip(key, 40), maxParallelKey, orderKey)
		}
	}
}
