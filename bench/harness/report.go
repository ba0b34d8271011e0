package harness

import (
	"encoding/json"
	"fmt"
	"io"
	"math"
	"strconv"
	"strings"
	"text/tabwriter"
)

// A Report holds a benchmark's results. The zero value is empty.
type Report struct {
	tables  []*Table
	figures []figure
}

type figure struct {
	key, meaning string
	series       Series
}

// A Table has a row for each contender. In JSON it is an object of rows, each an object of columns.
type Table struct {
	key     string
	columns []string
	names   []string
	rows    [][]float64
}

// Table adds a table. Its key and columns are JSON keys that end in their unit, such as "peak_rss_mb".
func (r *Report) Table(key string, columns ...string) *Table {
	t := &Table{key: key, columns: columns}
	r.tables = append(r.tables, t)
	return t
}

// Row adds a value for each column. NaN stands for one that was not measured.
func (t *Table) Row(name string, values ...float64) {
	t.names, t.rows = append(t.names, name), append(t.rows, values)
}

// Figure adds a headline figure: the median of its rounds under key, and their range under key_range.
func (r *Report) Figure(key, meaning string, rounds ...float64) {
	r.figures = append(r.figures, figure{key, meaning, rounds})
}

// WriteText prints the tables and then the figures.
func (r *Report) WriteText(w io.Writer) error {
	out := tabwriter.NewWriter(w, 0, 0, 3, ' ', 0)
	for _, t := range r.tables {
		fmt.Fprintf(out, "%s\t%s\n", t.key, strings.Join(t.columns, "\t"))
		for n, row := range t.rows {
			fmt.Fprint(out, "  ", t.names[n])
			for _, value := range row {
				fmt.Fprint(out, "\t", format(value, "-"))
			}
			fmt.Fprintln(out)
		}
		fmt.Fprintln(out)
	}
	for _, f := range r.figures {
		spread := ""
		if len(f.series) > 1 {
			spread = fmt.Sprintf(" (%s to %s)", format(f.series.Quantile(0), "-"), format(f.series.Quantile(1), "-"))
		}
		fmt.Fprintf(out, "%s\t%s%s\t%s\n", f.key, format(f.series.Median(), "-"), spread, f.meaning)
	}
	return out.Flush()
}

// WriteJSON prints one object.
func (r *Report) WriteJSON(w io.Writer) error {
	number := func(v float64) json.RawMessage { return json.RawMessage(format(v, "null")) }
	object := map[string]any{}
	for _, t := range r.tables {
		rows := map[string]map[string]json.RawMessage{}
		for n, name := range t.names {
			rows[name] = map[string]json.RawMessage{}
			for column, value := range t.rows[n] {
				rows[name][t.columns[column]] = number(value)
			}
		}
		object[t.key] = rows
	}
	for _, f := range r.figures {
		object[f.key] = number(f.series.Median())
		if len(f.series) > 1 {
			object[f.key+"_range"] = []json.RawMessage{number(f.series.Quantile(0)), number(f.series.Quantile(1))}
		}
	}
	return json.NewEncoder(w).Encode(object)
}

// format keeps three significant digits, or all those before the point.
func format(v float64, missing string) string {
	switch {
	case math.IsNaN(v) || math.IsInf(v, 0):
		return missing
	case math.Abs(v) >= 100:
		return strconv.FormatFloat(v, 'f', 0, 64)
	}
	return strconv.FormatFloat(v, 'g', 3, 64)
}
