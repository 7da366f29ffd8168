package config

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/ebb/ebb/internal/state"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// Each error in this file is printed after the text that it is about, so it reads as the rest of that sentence.

func parseDuration(text string) (*durationpb.Duration, error) {
	d, err := time.ParseDuration(strings.ReplaceAll(text, " ", ""))
	if err != nil || d < 0 || d > 365*24*time.Hour {
		return nil, errors.New("is not a duration such as 30s, 10m or 1h30m, of up to a year")
	}
	return durationpb.New(d), nil
}

func parsePositiveDuration(text string) (*durationpb.Duration, error) {
	d, err := parseDuration(text)
	if err == nil && d.AsDuration() == 0 {
		return nil, errors.New("must be more than 0")
	}
	return d, err
}

func parseCount(text string) (uint32, error) {
	n, err := strconv.ParseUint(text, 10, 31)
	if err != nil {
		return 0, errors.New("is not a count")
	}
	return uint32(n), nil
}

func parseShare(text string) (*ebbv1.Share, error) {
	number, percent := strings.CutSuffix(text, "%")
	n, err := parseCount(strings.TrimSpace(number))
	if err != nil || n == 0 || percent && n > 100 {
		return nil, errors.New("is neither a count of at least 1 nor a whole percentage from 1% to 100%")
	}
	return &ebbv1.Share{Amount: n, Percent: percent}, nil
}

func parseSelector(text string) (string, error) {
	selector, err := state.ParseSelector(text)
	if err != nil {
		return "", fmt.Errorf("is not a selector: %w", err)
	}
	return selector.String(), nil
}

func parseOnDeadline(text string) (ebbv1.OnDeadline, error) {
	if action := ebbv1.OnDeadline_value["ON_DEADLINE_"+strings.ToUpper(text)]; action != 0 {
		return ebbv1.OnDeadline(action), nil
	}
	return 0, errors.New("is neither force nor fail")
}

type condition struct {
	kind, status string
	lasted       *durationpb.Duration
}

var conditionForm = regexp.MustCompile(`^([\w./-]+)(?:\s*=\s*([A-Za-z]+)(?:\s*,(.*))?)?$`)

func parseCondition(text string) (c condition, err error) {
	parts := conditionForm.FindStringSubmatch(text)
	if parts == nil || !slices.Contains([]string{"", "true", "false", "unknown"}, strings.ToLower(parts[2])) {
		return c, errors.New("is not Type, Type=Status or Type=Status,Duration, where the status is True, False or Unknown")
	}
	if c.kind, c.status = parts[1], "True"; parts[2] != "" {
		c.status = strings.ToUpper(parts[2][:1]) + strings.ToLower(parts[2][1:])
	}
	if strings.Contains(text, ",") {
		if c.lasted, err = parseDuration(parts[3]); err != nil {
			return c, fmt.Errorf("has a last part that %w", err)
		}
	}
	return c, nil
}

// parseAnnotation reads KEY or KEY=VALUE. The value may be quoted, as it is in a manifest.
func parseAnnotation(text string) (string, error) {
	key, value, hasValue := strings.Cut(text, "=")
	// Kubernetes checks the key of an annotation in lower case.
	if key = strings.TrimSpace(key); len(validation.IsQualifiedName(strings.ToLower(key))) > 0 {
		return "", errors.New("is not an annotation's KEY or KEY=VALUE, such as karpenter.sh/do-not-disrupt=true")
	}
	if !hasValue {
		return key, nil
	}
	return key + "=" + strings.Trim(value, ` "'`), nil
}
