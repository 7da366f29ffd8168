//go:build realcluster

package e2e

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/ebb/ebb/internal/testenv"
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

// drawChart runs the chart program, which is in another module.
func drawChart(tb testing.TB, path string, rows []row) {
	medians, labels := make([][]float64, len(drainers)), []string{}
	// The first category is drawn lowest.
	for _, r := range slices.Backward(rows) {
		// The padding allows for a viewer's wider font.
		labels = append(labels, r.work+strings.Repeat("\u00a0", 6))
		for i, result := range r.results {
			medians[i] = append(medians[i], result.seconds(50))
		}
	}
	results, err := json.Marshal(map[string]any{"Labels": labels, "Medians": medians})
	testenv.Check(tb, err)
	path, err = filepath.Abs(path)
	testenv.Check(tb, err)
	testenv.Go(tb, testenv.Source("e2e/visual"), nil, "run", "./chart", path, string(results))
}

// The benchmark takes over half an hour, so the link to the chart program has a test of its own.
func TestTheBenchmarksChartIsDrawn(t *testing.T) {
	t.Parallel()
	r, path := newRow("some work", 1), filepath.Join(t.TempDir(), "chart.svg")
	for i := range drainers {
		r.add(i, 12300*time.Millisecond, 1)
	}
	drawChart(t, path, []row{r})
	svg, err := os.ReadFile(path)
	testenv.Check(t, err)
	equal(t, "the bars in the chart", strings.Count(string(svg), ">12.3<"), len(drainers))
}
