package e2e

import (
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

func (in stateInstall) expectStore(stdin, args string, code int, want string) (stdout string) {
	in.t.Helper()
	stdout, stderr, got := in.store(stdin, strings.Fields(args)...)
	if got != code || !strings.Contains(stdout+stderr, want) || strings.Contains(stderr, "hunter2") {
		in.t.Errorf("store %s: exit %d, want %d and %q\n%s%s", args, got, code, want, stdout, stderr)
	}
	return stdout
}

const statePeprStore = `
apiVersion: pepr.dev/v1
kind: PeprStore
metadata: {name: pepr-shop-store, namespace: pepr-system}
data:
  __pepr_do_not_delete__: k-thx-bye
  app-v2-https://a.test/~1: hunter2 <é>
  app-v2-empty: ""
  app-v2-json-v2-text: '{"a": 1}'
  app-two-v2-k: '{"Total": 9007199254740993}'
  old-v2-k: dropped
`

func TestStoreCommandImportsAPeprStoreAndRestoresAnExport(t *testing.T) {
	t.Parallel()
	from, to := newStateInstall(t, "count"), newStateInstall(t, "count")
	const header = "STORE   KEY   BYTES\n"
	from.expectStore(statePeprStore, "import - --pepr app=c/notes,app-two=c/tallies", 2, `Pepr capability "old"`)
	from.expectStore(statePeprStore, "import - --pepr app=c/tallies,app-two=c/tallies,old=", 2, "does not fit the type stateapp.Tally")
	const mapped = "import - --pepr app=c/notes,app-two=c/tallies,old="
	from.expectStore(statePeprStore, mapped+" --dry-run", 0, "json-v2-text")
	from.expectStore("", "list", 0, header)

	for range 2 {
		from.expectStore(statePeprStore, mapped, 0, "imported 4 of 4")
	}
	from.expectStore("", "get c/notes https://a.test/~1", 0, `"hunter2 <é>"`)
	from.expectStore("", "get c/notes empty", 0, `""`)
	from.expectStore("", "get c/notes json-v2-text", 0, `"{\"a\": 1}"`)
	from.expectStore("", "get c/tallies k", 0, `{"Total":9007199254740993}`)
	from.expectStore("", "get c/tallies absent", 1, "not found")
	from.expectStore("", "list c/typo", 2, "c/tallies, c/notes")
	if out := from.expectStore("", "list", 0, "https://a.test/~1"); strings.Contains(out, "hunter2") {
		t.Errorf("list shows a value:\n%s", out)
	}

	export := from.expectStore("", "export", 0, "hunter2")
	to.expectStore(export, "import -", 0, "imported 4 of 4")
	if d := cmp.Diff(export, to.expectStore("", "export", 0, "")); d != "" {
		t.Error(d)
	}

	changed := strings.Replace(export, "hunter2", "hunter22", 1)
	to.expectStore("", "delete c/notes empty", 0, "")
	to.expectStore(changed, "import -", 1, "--overwrite")
	to.expectStore("", "get c/notes empty", 1, "not found")
	to.expectStore(changed, "import - --overwrite", 0, "imported 4 of 4")
	to.expectStore("", "get c/notes https://a.test/~1", 0, "hunter22")
	to.expectStore(export+changed, "import -", 2, "given twice")
	to.expectStore(export[:len(export)-9], "import -", 2, "")
	to.expectStore("", "import -", 2, "nothing to import")
	to.expectStore("", "list --app-namespace=absent", 1, "forbidden")
}
