//go:build realcluster

package e2e

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/go-analyze/charts"
)

// row has each drainer's results for the same work. copies is 0 if there is no budget.
type row struct {
	work    string
	copies  int
	results []result
}

type result struct {
	// times is sorted.
	times  []time.Duration
	fewest int
}

func newRow(work string, copies int) row {
	return row{work, copies, slices.Repeat([]result{{fewest: copies}}, len(drainers))}
}

func (r row) add(drainer int, took time.Duration, fewest int) {
	old := r.results[drainer]
	r.results[drainer] = result{slices.Sorted(slices.Values(append(old.times, took))), min(old.fewest, fewest)}
}

func (r result) seconds(p int) float64 { return percentile(r.times, p).Seconds() }

// table formats rows as Markdown.
func table(rows []row) string {
	var t strings.Builder
	t.WriteString("| Work | Peer | Floor | ebb | Peer / ebb | ebb over the floor | Fewest healthy |\n|---|---|---|---|---|---|---|\n")
	for _, r := range rows {
		cells, fewest := []string{r.work}, []string{}
		for _, result := range r.results {
			cells = append(cells, fmt.Sprintf("%.2f (%.2f-%.2f)", result.seconds(50), result.seconds(0), result.seconds(100)))
			fewest = append(fewest, fmt.Sprint(result.fewest))
		}
		if peer, floor, ebb := r.results[0].seconds(50), r.results[1].seconds(50), r.results[2].seconds(50); r.copies > 0 {
			cells = append(cells, fmt.Sprintf("%.2f", peer/ebb), fmt.Sprintf("%+.0f%%", 100*(ebb/floor-1)), fmt.Sprintf("%s of %d", strings.Join(fewest, ", "), r.copies))
		}
		fmt.Fprintf(&t, "| %s |\n", strings.Join(cells, " | "))
	}
	return t.String()
}

func drawChart(path string, rows []row) error {
	medians, labels := make([][]float64, len(drainers)), []string{}
	// The first category is drawn lowest.
	for _, r := range slices.Backward(rows) {
		// The padding leaves room for a viewer's wider font.
		labels = append(labels, r.work+strings.Repeat("\u00a0", 6))
		for i, result := range r.results {
			medians[i] = append(medians[i], result.seconds(50))
		}
	}
	chart := charts.NewBarChartOptionWithData(medians)
	chart.Horizontal, chart.CategoryAxis.Labels = true, labels
	chart.Theme = charts.GetDefaultTheme().WithSeriesColors([]charts.Color{charts.ParseColor("#e69f00"), charts.ParseColor("#bbbbbb"), charts.ParseColor("#0072b2")})
	chart.Title.Text, chart.Title.Subtext = "Seconds to drain a node", "Medians, by services x copies and start-up time"
	chart.Legend.SeriesNames, chart.Legend.Offset = []string{"Nomad or kubectl", "floor", "ebb"}, charts.OffsetRight
	chart.ValueAxis = []charts.ValueAxisOption{{Min: new(0.0), Unit: 5}}
	for i := range chart.SeriesList {
		chart.SeriesList[i].Label = charts.SeriesLabel{Show: new(true), ValueFormatter: func(v float64) string { return fmt.Sprintf("%.1f", v) }}
	}
	painter := charts.NewPainter(charts.PainterOptions{OutputFormat: charts.ChartOutputSVG, Width: 800, Height: 680})
	if err := painter.BarChart(chart); err != nil {
		return err
	}
	svg, err := painter.Bytes()
	if err != nil {
		return err
	}
	return os.WriteFile(path, svg, 0o600)
}
