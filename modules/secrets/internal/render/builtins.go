package render

import (
	"cmp"
	"fmt"
	"reflect"
	"slices"
	"text/template"
	"time"

	"github.com/Masterminds/semver/v3"
)

// builtins are text/template's own functions, but for call. The evaluator does "and" and "or" itself.
func builtins() template.FuncMap {
	return template.FuncMap{
		"and": truth, "or": truth, "not": func(v any) bool { return !truth(v) },
		"len": func(v any) int { return reflect.ValueOf(v).Len() }, "index": index,
		"print": fmt.Sprint, "printf": fmt.Sprintf, "println": fmt.Sprintln,
		"html": template.HTMLEscaper, "js": template.JSEscaper, "urlquery": template.URLQueryEscaper,
		"eq": func(a, b any, more ...any) bool {
			return equal(a, b) || slices.ContainsFunc(more, func(b any) bool { return equal(a, b) })
		},
		"ne": func(a, b any) bool { return !equal(a, b) },
		"lt": func(a, b any) bool { return order(a, b) < 0 }, "le": func(a, b any) bool { return order(a, b) <= 0 },
		"gt": func(a, b any) bool { return order(a, b) > 0 }, "ge": func(a, b any) bool { return order(a, b) >= 0 },
	}
}

func truth(v any) bool {
	is, _ := template.IsTrue(v)
	return is
}

func index(item any, keys ...any) any {
	for _, key := range keys {
		v, k := reflect.ValueOf(item), reflect.ValueOf(key)
		if v.Kind() != reflect.Map {
			v = v.Index(int(k.Int()))
		} else if found := v.MapIndex(k); found.IsValid() {
			v = found
		} else {
			v = reflect.Zero(v.Type().Elem())
		}
		item = v.Interface()
	}
	return item
}

func equal(a, b any) bool {
	first, isBool := a.(bool)
	switch {
	case a == nil || b == nil:
		return a == b
	case isBool:
		return first == b.(bool)
	}
	return order(a, b) == 0
}

// order panics for values that cannot be compared, which fails the call.
func order(a, b any) int {
	x, y := reflect.ValueOf(a), reflect.ValueOf(b)
	switch {
	case x.Kind() == reflect.String && y.Kind() == reflect.String:
		return cmp.Compare(x.String(), y.String())
	case x.CanFloat():
		return cmp.Compare(x.Float(), y.Float())
	}
	integer := func(v reflect.Value) int64 {
		if v.CanUint() {
			return int64(v.Uint())
		}
		return v.Int()
	}
	return cmp.Compare(integer(x), integer(y))
}

// methodOf returns nil unless the value is a time or a version, and has such a method.
func methodOf(value any, name string) any {
	switch v := value.(type) {
	case time.Time:
		return dict{
			"Unix": v.Unix, "UnixMilli": v.UnixMilli, "UnixNano": v.UnixNano, "UTC": v.UTC, "Format": v.Format, "AddDate": v.AddDate,
			"Year": v.Year, "Month": v.Month, "Day": v.Day, "Hour": v.Hour, "Minute": v.Minute, "Second": v.Second,
			"Before": v.Before, "After": v.After, "Equal": v.Equal, "IsZero": v.IsZero, "Add": v.Add, "Sub": v.Sub, "Truncate": v.Truncate,
			"Round": v.Round, "Local": v.Local, "String": v.String, "Weekday": v.Weekday, "YearDay": v.YearDay, "UnixMicro": v.UnixMicro,
			"Nanosecond": v.Nanosecond,
		}[name]
	case *semver.Version:
		return dict{
			"Major": v.Major, "Minor": v.Minor, "Patch": v.Patch, "Prerelease": v.Prerelease, "Metadata": v.Metadata,
			"Original": v.Original, "String": v.String, "Compare": v.Compare, "Equal": v.Equal, "LessThan": v.LessThan,
			"GreaterThan": v.GreaterThan, "IncMajor": v.IncMajor, "IncMinor": v.IncMinor, "IncPatch": v.IncPatch,
		}[name]
	}
	return nil
}
