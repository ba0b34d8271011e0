package docs

import (
	"fmt"
	"go/ast"
	"go/importer"
	"go/parser"
	"go/token"
	"go/types"
	"io"
	"maps"
	"os"
	"os/exec"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"
)

// Every Go block of the manual is type-checked on its own. One that starts with "package" is a whole file. Any other
// is the body of a function that returns an error, in which types and functions may be declared and variables may go
// unused. It may use the names in commonNames, and the usual names of packages without importing them. Whatever else it
// needs stands in a comment on the lines before it, which readers do not see:
//
//	<!-- given: var selector labels.Selector; func hostsOf(*networkingv1.Ingress) []string -->

var commonNames = map[string]string{
	"ctx":    "var ctx context.Context",
	"t":      "var t *testing.T",
	"app":    "var app *pintle.App",
	"c":      "var c *pintle.Capability",
	"newApp": "func newApp() *pintle.App",
	"newPod": "func newPod() *corev1.Pod",
	"WebApp": `type WebApp struct {
		metav1.TypeMeta
		metav1.ObjectMeta
		Spec   struct{ Image, Host, Secret string; Replicas *int32 }
		Status struct{ ReadyReplicas int32; Conditions []metav1.Condition }
	}`,
}

// kubernetesPackages are known besides the standard library, the project's own packages, and API groups such as corev1.
var kubernetesPackages = map[string]string{
	"apierrors":    "k8s.io/apimachinery/pkg/api/errors",
	"resource":     "k8s.io/apimachinery/pkg/api/resource",
	"metav1":       "k8s.io/apimachinery/pkg/apis/meta/v1",
	"unstructured": "k8s.io/apimachinery/pkg/apis/meta/v1/unstructured",
	"labels":       "k8s.io/apimachinery/pkg/labels",
	"schema":       "k8s.io/apimachinery/pkg/runtime/schema",
	"intstr":       "k8s.io/apimachinery/pkg/util/intstr",
	"rest":         "k8s.io/client-go/rest",
}

var (
	goBlock     = regexp.MustCompile("(?ms)(?:^ *<!-- given:((?:[^-]|-[^-])*)-->\\s*)?^ *```(?:go|golang) *\n(.*?)^ *```$")
	declaration = regexp.MustCompile(`(?m)^(?:import|type|func) (?:.*[{(]\n(?:.*\n)*?[})]|.*)\n`)
	apiGroup    = regexp.MustCompile(`^([a-z]+)(v\d\w*)$`)
)

// block is one Go block, and the declarations that its page gives it.
type block struct {
	page        string
	line        int
	given, code string
}

func blocksOf(page, text string) []block {
	var blocks []block
	for _, at := range goBlock.FindAllStringSubmatchIndex(text, -1) {
		b := block{page: page, line: 1 + strings.Count(text[:at[4]], "\n"), code: text[at[4]:at[5]]}
		if at[2] >= 0 {
			b.given = text[at[2]:at[3]]
		}
		blocks = append(blocks, b)
	}
	return blocks
}

func (b block) isFile() bool { return strings.HasPrefix(b.code, "package ") }

// sources returns the block and its givens as files, whose positions are those of the page.
func (b block) sources() []string {
	position := func(line int) string { return fmt.Sprintf("\n//line %s:%d\n", b.page, max(line, 1)) }
	if b.isFile() {
		clause, _, _ := strings.Cut(b.code, "\n")
		return []string{position(b.line) + b.code, clause + position(b.line-2) + b.given}
	}
	// Both copies keep every line, so that an error names the right one.
	blank := func(text string) string { return strings.Repeat("\n", strings.Count(text, "\n")) }
	declarations, end := "", 0
	for _, at := range declaration.FindAllStringIndex(b.code, -1) {
		declarations += blank(b.code[end:at[0]]) + b.code[at[0]:at[1]]
		end = at[1]
	}
	statements := declaration.ReplaceAllStringFunc(b.code, blank)
	return []string{"package p" + position(b.line-2) + b.given + position(b.line) + declarations +
		"func _() error {" + position(b.line) + statements + "panic(0) }"}
}

// parse returns the block's files, with the common names and the imports that they use.
func (b block) parse(positions *token.FileSet, packages map[string]string) ([]*ast.File, error) {
	var files []*ast.File
	added := map[string]bool{}
	pending := b.sources()
	for i := 0; i < len(pending); i++ {
		// The parser's own resolution is enough to find the names that a file leaves undeclared.
		file, err := parser.ParseFile(positions, "", pending[i], 0)
		if err != nil {
			return nil, err
		}
		files = append(files, file)
		isWhole := b.isFile() && i == 0
		for _, name := range file.Unresolved {
			if common, isCommon := commonNames[name.Name]; isCommon && !added[name.Name] {
				added[name.Name] = true
				pending = append(pending, "package "+file.Name.Name+";"+common)
			}
			if !isWhole {
				addImport(file, name.Name, packages)
			}
		}
	}
	return files, nil
}

func importedName(spec *ast.ImportSpec) string {
	if spec.Name != nil {
		return spec.Name.Name
	}
	return path.Base(strings.Trim(spec.Path.Value, `"`))
}

func addImport(file *ast.File, name string, packages map[string]string) {
	importPath := packages[name]
	if group := apiGroup.FindStringSubmatch(name); importPath == "" && group != nil {
		importPath = "k8s.io/api/" + group[1] + "/" + group[2]
	}
	if importPath == "" || slices.ContainsFunc(file.Imports, func(spec *ast.ImportSpec) bool { return importedName(spec) == name }) {
		return
	}
	spec := &ast.ImportSpec{Name: ast.NewIdent(name), Path: &ast.BasicLit{Kind: token.STRING, Value: `"` + importPath + `"`}}
	file.Imports = append(file.Imports, spec)
	file.Decls = slices.Insert(file.Decls, 0, ast.Decl(&ast.GenDecl{Tok: token.IMPORT, Specs: []ast.Spec{spec}}))
}

// goList returns the second field of each line of output by its first. The shortest of several wins.
func goList(t *testing.T, args ...string) map[string]string {
	t.Helper()
	var complaints strings.Builder
	cmd := exec.CommandContext(t.Context(), "go", append([]string{"list"}, args...)...)
	cmd.Dir, cmd.Stderr = "..", &complaints
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("go list: %v\n%s", err, &complaints)
	}
	found := map[string]string{}
	for line := range strings.Lines(string(out)) {
		key, value, _ := strings.Cut(strings.TrimSpace(line), " ")
		if !strings.Contains("/"+value+"/", "/internal/") && (found[key] == "" || len(value) < len(found[key])) {
			found[key] = value
		}
	}
	return found
}

// mistakesIn returns what the compiler would say about the blocks.
func mistakesIn(t *testing.T, blocks []block) []error {
	packages := goList(t, "-find", "-f", "{{if .GoFiles}}{{.Name}} {{.ImportPath}}{{end}}", "std", "./...")
	maps.Copy(packages, kubernetesPackages)

	var mistakes []error
	positions, parsed, imports := token.NewFileSet(), make([][]*ast.File, len(blocks)), []string{"errors"}
	for i, b := range blocks {
		files, err := b.parse(positions, packages)
		if err != nil {
			mistakes = append(mistakes, err)
		}
		parsed[i] = files
		for _, file := range files {
			for _, spec := range file.Imports {
				imports = append(imports, strings.Trim(spec.Path.Value, `"`))
			}
		}
	}

	compiled := goList(t, append([]string{"-e", "-export", "-f", "{{.ImportPath}} {{.Export}}"}, imports...)...)
	loader := importer.ForCompiler(positions, "gc", func(path string) (io.ReadCloser, error) { return os.Open(compiled[path]) })
	for i, b := range blocks {
		config := types.Config{Importer: loader, Error: func(err error) {
			unused := strings.Contains(err.Error(), "declared and not used") && !b.isFile()
			if !unused && !strings.Contains(err.Error(), "missing function body") {
				mistakes = append(mistakes, err)
			}
		}}
		_, _ = config.Check("p", positions, parsed[i], nil) // Error has been given every mistake.
	}
	return mistakes
}

func TestEveryGoBlockCompiles(t *testing.T) {
	var blocks []block
	all := markdown(t, os.DirFS(".."))
	for _, page := range slices.Sorted(maps.Keys(all)) {
		found := blocksOf(page, all[page])
		if fences := strings.Count(all[page], "```go"); len(found) != fences {
			t.Errorf("%s opens %d Go blocks, of which %d were understood", page, fences, len(found))
		}
		blocks = append(blocks, found...)
	}
	for _, mistake := range mistakesIn(t, blocks) {
		t.Error(mistake)
	}
}

func TestABlockThatDoesNotCompileIsReportedWithItsLine(t *testing.T) {
	page := strings.ReplaceAll(`~
pintle.Edits[corev1.Pod](c, pintle.Permit(pintle.Create))
'''
<!-- given: var n int -->
~
func double(n int) int {
	return 2 * n
}

twice := double(n)
'''
~
double(n)
'''
~
c.Go("task", func(context.Context) error { … })
'''
`, "~", "```go")
	var lines []string
	for _, mistake := range mistakesIn(t, blocksOf("page.md", strings.ReplaceAll(page, "'''", "```"))) {
		lines = append(lines, regexp.MustCompile(`^page\.md:\d+`).FindString(mistake.Error()))
	}
	slices.Sort(lines)
	if want := []string{"page.md:13", "page.md:16", "page.md:2"}; !slices.Equal(slices.Compact(lines), want) {
		t.Errorf("got mistakes at %v, want %v", lines, want)
	}
}
