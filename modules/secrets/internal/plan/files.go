package plan

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
	kubeyaml "k8s.io/apimachinery/pkg/util/yaml"

	"github.com/pintle-dev/pintle/modules/secrets/internal/api"
	"github.com/pintle-dev/pintle/modules/secrets/internal/render"
)

const maxFile = 32 << 20

// Files judges the objects of External Secrets Operator's groups in files, in folders and, for "-", on stdin.
// Within a folder it passes over what starts with a dot, such as .git and the ._ files of macOS.
func (p *Planner) Files(paths []string, stdin io.Reader) ([]Finding, error) {
	var findings []judged
	for _, root := range paths {
		if root == "-" {
			findings = append(findings, p.file(root, stdin)...)
			continue
		}
		if info, err := os.Stat(root); err == nil && info.IsDir() {
			root += string(filepath.Separator) // so that a link to a folder is followed
		}
		err := filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
			if err != nil {
				return err
			}
			isHidden := path != root && strings.HasPrefix(entry.Name(), ".")
			isManifest := path == root || slices.Contains([]string{".yaml", ".yml", ".json"}, strings.ToLower(filepath.Ext(path)))
			switch {
			case isHidden && entry.IsDir():
				return fs.SkipDir
			case isHidden || entry.IsDir() || !isManifest:
				return nil
			}
			file, err := os.Open(path)
			if err != nil {
				return err
			}
			defer file.Close()
			findings = append(findings, p.file(path, file)...)
			return nil
		})
		if err != nil {
			return nil, err
		}
	}
	if len(findings) == 0 {
		return nil, fmt.Errorf("there is no object of External Secrets Operator's in %s", strings.Join(paths, ", "))
	}
	return p.relate(findings), nil
}

// relate judges the objects of one input together.
func (p *Planner) relate(objects []judged) (findings []Finding) {
	all := inventory{}
	for _, o := range objects {
		if o.Object != nil {
			all.add(o)
		}
	}
	for _, o := range objects {
		if o.Verdict == Accepted {
			p.followDependencies(o, all)
		}
		if o.Verdict == Accepted {
			o.Differences = p.differences(o, all)
		}
		findings = append(findings, *o.Finding)
	}
	return findings
}

func unreadable(file, format string, args ...any) judged {
	return judged{Finding: &Finding{File: file, Verdict: Unreadable, Detail: fmt.Sprintf(format, args...)}}
}

func (p *Planner) file(name string, in io.Reader) (findings []judged) {
	text, err := io.ReadAll(io.LimitReader(transform.NewReader(in, unicode.BOMOverride(transform.Nop)), maxFile+1))
	if len(text) > maxFile {
		err = fmt.Errorf("it is over the limit of %d MiB", maxFile>>20)
	}
	// The reader splits documents only at lines that end in a line feed.
	lines := strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(string(text)) + "\n"
	documents := kubeyaml.NewYAMLReader(bufio.NewReader(strings.NewReader(lines)))
	for n := 1; err == nil; n++ {
		var document []byte
		if document, err = documents.Read(); err != nil {
			if !errors.Is(err, io.EOF) {
				err = fmt.Errorf("document %d has a malformed separator", n)
			}
			break
		}
		raw := json.RawMessage(document)
		if !json.Valid(raw) {
			raw = nil
			if render.ParseYAML(document, &raw) != nil {
				findings = append(findings, unreadable(name, "document %d is not valid YAML", n))
				continue
			}
		}
		findings = append(findings, p.document(name, n, raw)...)
	}
	if !errors.Is(err, io.EOF) {
		findings = append(findings, unreadable(name, "%s", err))
	}
	return findings
}

func (p *Planner) document(file string, n int, raw json.RawMessage) (findings []judged) {
	if len(raw) == 0 || string(raw) == "null" {
		return nil
	}
	var o struct {
		api.Object
		Status json.RawMessage   `json:"status"` // of any shape
		Items  []json.RawMessage `json:"items"`
	}
	err := json.Unmarshal(raw, &o)
	var mismatch *json.UnmarshalTypeError
	group := o.GroupVersionKind().Group
	switch ours := group == api.Group || group == api.GeneratorGroup; {
	case ours && errors.As(err, &mismatch):
		detail := strings.TrimPrefix(mismatch.Field, "Object.") + ": has the wrong type"
		return []judged{{Finding: &Finding{File: file, Kind: o.Kind, Name: o.Name, Verdict: Invalid, Detail: detail}}}
	case o.Kind == "" || o.APIVersion == "" || err != nil && ours:
		return []judged{unreadable(file, "document %d is not a whole object", n)}
	case strings.HasSuffix(o.Kind, "List"):
		for _, item := range o.Items {
			findings = append(findings, p.document(file, n, item)...)
		}
	case ours:
		f := p.judge(&o.Object)
		served := api.ResourceOf(o.Kind).GroupVersion().String()
		if f.File = file; o.APIVersion != served && o.APIVersion != served+"beta1" && slices.Contains(api.Kinds(), o.Kind) {
			f.Verdict, f.Detail = Unsupported, "apiVersion: "+o.APIVersion+" is not supported"
		}
		findings = append(findings, judged{&o.Object, &f})
	}
	return findings
}
