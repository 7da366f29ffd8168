// Chart draws the results of BenchmarkSideBySide as an SVG bar chart. The benchmark runs it for its -chart flag.
package main

import (
	"encoding/json"
	"fmt"
	"log"
	"os"

	"github.com/go-analyze/charts"
)

func main() {
	if len(os.Args) != 3 {
		log.Fatal("usage: chart FILE RESULTS-AS-JSON")
	}
	if err := draw(os.Args[1], os.Args[2]); err != nil {
		log.Fatal(err)
	}
}

func draw(path, input string) error {
	// Medians has a series for each drainer, with a value for each label.
	var results struct {
		Labels  []string
		Medians [][]float64
	}
	if err := json.Unmarshal([]byte(input), &results); err != nil {
		return err
	}
	chart := charts.NewBarChartOptionWithData(results.Medians)
	chart.Horizontal, chart.CategoryAxis.Labels = true, results.Labels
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
