// Package render runs users' templates within limits. Its errors never hold a value or rendered text.
package render

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"reflect"
	"regexp"
	"strings"
	"text/template"
	"text/template/parse"
	"time"
)

// Limits on one template.
const (
	MaxOutput = 1 << 20
	MaxTime   = 5 * time.Second
	// maxValue bounds each argument and result of a function, and maxWork all of them together.
	maxValue = 4 << 20
	maxWork  = 64 << 20
	maxDepth = 64
)

// safeError is a failure whose text holds nothing of the data.
type safeError string

func (e safeError) Error() string { return string(e) }

const (
	errTooLarge = safeError("it is over the limit of size")
	errTooSlow  = safeError("it is over the limit of time")
)

// execution is one run of a template, and what that has used.
type execution struct {
	ctx    context.Context
	work   int
	depth  int
	output bytes.Buffer
}

// The functions that instrument adds calls to.
const checkFunc, enterFunc, leaveFunc = "_check", "_enter", "_leave"

var identifier = regexp.MustCompile(`[A-Za-z_][A-Za-z0-9_]*`)

func (x *execution) parse(text string) (*template.Template, error) {
	used := template.FuncMap{}
	for _, name := range identifier.FindAllString(text, -1) {
		if f, known := functions()[name]; known && used[name] == nil {
			used[name] = x.limited(name, reflect.ValueOf(f))
		}
	}
	return template.New("").Funcs(used).Parse(text)
}

// Check parses a template that stands in a manifest, and so may be quoted.
func Check(text string) error {
	if !strings.Contains(text, "{{") {
		return nil
	}
	if _, err := new(execution).parse(text); err != nil {
		return errors.New("line " + strings.TrimPrefix(err.Error(), "template: :"))
	}
	return nil
}

// Lenient runs a template for which a missing key is no error.
func Lenient[D map[string]string | map[string]map[string]string](ctx context.Context, text string, data D) ([]byte, error) {
	return run(ctx, text, data, "missingkey=default", false)
}

// run quotes nothing of a confidential template.
func run(ctx context.Context, text string, data any, option string, confidential bool) ([]byte, error) {
	if !strings.Contains(text, "{{") {
		return []byte(text), nil
	}
	ctx, cancel := context.WithTimeout(ctx, MaxTime)
	defer cancel()
	x := &execution{ctx: ctx}
	t, err := x.parse(text)
	if err != nil && confidential {
		return nil, fmt.Errorf("the template does not parse%s", lineOf(err))
	} else if err != nil {
		return nil, Check(text)
	}
	t.Option(option).Funcs(template.FuncMap{
		checkFunc: func(v any) (any, error) { return v, x.spend(reflect.ValueOf(v)) },
		enterFunc: func() (string, error) {
			if x.depth++; x.depth > maxDepth {
				return "", errTooLarge
			}
			return "", x.spend()
		},
		leaveFunc: func() string { x.depth--; return "" },
	})
	for _, defined := range t.Templates() {
		instrumentBody(defined.Root)
	}
	// A single function, such as one that makes a key, cannot be interrupted, so it is not waited for.
	done := make(chan error, 1)
	go func() {
		defer func() {
			if recover() != nil {
				done <- safeError("it cannot be run")
			}
		}()
		done <- t.Execute(x, data)
	}()
	select {
	case err = <-done:
	case <-ctx.Done():
		err = errTooSlow
	}
	if err != nil {
		return nil, explain(err, confidential)
	}
	return append([]byte{}, x.output.Bytes()...), nil
}

func (x *execution) Write(p []byte) (int, error) {
	if x.output.Len()+len(p) > MaxOutput {
		return 0, errTooLarge
	}
	return x.output.Write(p)
}

func callOf(name string) *parse.CommandNode {
	return &parse.CommandNode{NodeType: parse.NodeCommand, Args: []parse.Node{parse.NewIdentifier(name)}}
}

// instrumentBody makes each turn of a loop, and each call of a template, check the limits.
func instrumentBody(body *parse.ListNode) {
	instrument(body)
	body.Nodes = append([]parse.Node{actionOf(enterFunc), actionOf(leaveFunc)}, body.Nodes...)
}

func actionOf(name string) parse.Node {
	return &parse.ActionNode{NodeType: parse.NodeAction, Pipe: &parse.PipeNode{NodeType: parse.NodePipe, Cmds: []*parse.CommandNode{callOf(name)}}}
}

// instrument also measures each value before it is printed.
func instrument(list *parse.ListNode) {
	if list == nil {
		return
	}
	var nodes []parse.Node
	for _, node := range list.Nodes {
		switch n := node.(type) {
		case *parse.ActionNode:
			if len(n.Pipe.Decl) == 0 {
				n.Pipe.Cmds = append(n.Pipe.Cmds, callOf(checkFunc))
			}
		case *parse.IfNode:
			instrument(n.List)
			instrument(n.ElseList)
		case *parse.WithNode:
			instrument(n.List)
			instrument(n.ElseList)
		case *parse.RangeNode:
			instrumentBody(n.List)
			instrument(n.ElseList)
		case *parse.TemplateNode:
			nodes = append(nodes, actionOf(enterFunc), n)
			node = actionOf(leaveFunc)
		}
		nodes = append(nodes, node)
	}
	list.Nodes = nodes
}

var (
	position   = regexp.MustCompile(`^template: [^:]*:(\d+)`)
	missingKey = regexp.MustCompile(`>: (map has no entry for key "\w+")$`)
)

func lineOf(err error) string {
	if m := position.FindStringSubmatch(err.Error()); m != nil {
		return " at line " + m[1]
	}
	return ""
}

func explain(err error, confidential bool) error {
	cause := "a value has the wrong type, or is missing"
	if safe, ok := errors.AsType[safeError](err); ok {
		cause = safe.Error()
	} else if m := missingKey.FindStringSubmatch(err.Error()); m != nil && !confidential && !strings.Contains(err.Error(), "error calling") {
		cause = m[1]
	}
	return fmt.Errorf("the template failed%s: %s", lineOf(err), cause)
}

// Strings returns data as templates see it.
func Strings(data map[string][]byte) map[string]string {
	texts := make(map[string]string, len(data))
	for key, value := range data {
		texts[key] = string(value)
	}
	return texts
}
