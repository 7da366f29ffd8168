package step

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/prometheus/client_golang/api"
	v1 "github.com/prometheus/client_golang/api/prometheus/v1"
	"github.com/prometheus/common/model"

	"github.com/ebb/ebb/internal/webhook"
	"github.com/ebb/ebb/internal/words"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// maxAnswerBytes is enough for about ten thousand series. A longer answer holds the step, as its series would.
const maxAnswerBytes = 4 << 20

// A Prometheus is a query that passes when it returns nothing. It never fails: any other result means "not yet".
type Prometheus struct {
	webhook.Target
	Query Query
	// Alerts is set if Query is an AlertsQuery.
	Alerts *AlertFilter
}

// An AlertFilter chooses alerts by name. Each expression may be nil.
type AlertFilter struct{ Only, Ignore *regexp.Regexp }

func (f *AlertFilter) counts(name string) bool {
	return (f.Only == nil || f.Only.MatchString(name)) && (f.Ignore == nil || !f.Ignore.MatchString(name))
}

func (p Prometheus) String() string {
	if p.Alerts != nil {
		return "a check of Prometheus's alerts"
	}
	return "a Prometheus query"
}

func (p Prometheus) run(ctx context.Context, s Step, grant *ebbv1.StepGrant) *ebbv1.StepResult {
	query, err := p.Query.expand(variables(s.At, grant))
	if err != nil {
		return notYet("cannot ask Prometheus: " + err.Error())
	}
	series, warnings, err := p.ask(ctx, query)
	if err != nil {
		return notYet("has no usable answer from Prometheus: " + p.Text(err.Error()))
	}
	switch names := p.names(series); {
	case len(names) > 0 && p.Alerts != nil:
		return notYet(fmt.Sprintf("found %s: %s", words.Count(len(names), "alert"), p.Text(words.List(names))))
	case len(names) > 0:
		return notYet(fmt.Sprintf("found %s: %s", words.Count(len(names), "result"), p.Text(words.List(names))))
	case len(warnings) > 0:
		// A warning is how Prometheus and Thanos say that a part of the data could not be read.
		return notYet("has an answer from Prometheus that may be incomplete: " + p.Text(strings.Join(warnings, "; ")))
	}
	return done()
}

// names returns the names of the series that hold the step, in order.
func (p Prometheus) names(series []model.Metric) (names []string) {
	for _, labels := range series {
		if alert := string(labels[model.AlertNameLabel]); p.Alerts == nil {
			names = append(names, labels.String())
		} else if p.Alerts.counts(alert) {
			names = append(names, alert)
		}
	}
	slices.Sort(names)
	return names
}

// ask returns the labels of each series that the query returns.
func (p Prometheus) ask(ctx context.Context, query string) (series []model.Metric, _ v1.Warnings, _ error) {
	httpClient := p.Client()
	httpClient.Transport = limitedTransport{httpClient.Transport}
	client, err := api.NewClient(api.Config{Address: webhook.BaseURL, Client: httpClient})
	if err != nil {
		return nil, nil, err
	}
	// With no time given, Prometheus goes by its own clock.
	value, warnings, _, err := v1.NewAPI(client).Query(ctx, query, time.Time{})
	if _, tooLong := errors.AsType[*http.MaxBytesError](err); tooLong {
		err = fmt.Errorf("it is over the limit of %d MiB", maxAnswerBytes>>20)
	} else if wrapped, ok := errors.AsType[*url.Error](err); ok {
		err = wrapped.Err
	} else if refusal, ok := errors.AsType[*v1.Error](err); ok {
		err = errors.New(strings.TrimSuffix(refusal.Msg+": "+refusal.Detail, ": "))
	}
	if err != nil {
		return nil, nil, err
	}
	switch value := value.(type) {
	case model.Vector:
		for _, sample := range value {
			series = append(series, sample.Metric)
		}
	case model.Matrix:
		for _, stream := range value {
			series = append(series, stream.Metric)
		}
	default:
		return nil, nil, errors.New("the result is not a list of series")
	}
	return series, warnings, nil
}

// limitedTransport limits the size of each response.
type limitedTransport struct{ http.RoundTripper }

func (t limitedTransport) RoundTrip(request *http.Request) (*http.Response, error) {
	response, err := t.RoundTripper.RoundTrip(request)
	if err == nil {
		response.Body = http.MaxBytesReader(nil, response.Body, maxAnswerBytes)
	}
	return response, err
}
