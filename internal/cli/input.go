package cli

import (
	"fmt"
	"slices"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/pintle-dev/pintle/internal/check"
	"github.com/pintle-dev/pintle/internal/objfile"
	"github.com/pintle-dev/pintle/internal/redact"
)

// inputFlags are how check and explain read objects from files.
type inputFlags struct {
	*globals
	by   check.Requester
	with []string

	unreadable []error
}

func (f *inputFlags) add(flags *pflag.FlagSet) {
	flags.StringVarP(&f.by.Namespace, "namespace", "n", "default", "the namespace of objects that name none")
	flags.StringVar(&f.by.User.Username, "as", check.DefaultUser.Username, "the user who creates the objects")
	flags.StringSliceVar(&f.by.User.Groups, "as-group", check.DefaultUser.Groups, "that user's groups")
	flags.StringArrayVar(&f.with, "with", nil, "a file or folder of objects that count but are not judged: Namespaces, Exemptions, and what rules read")
}

func checkNamespaces(names ...string) error {
	for _, name := range names {
		if len(validation.IsDNS1123Label(name)) > 0 {
			return badInput(fmt.Errorf("--namespace %q is not a valid namespace name", name))
		}
	}
	return nil
}

func (f *inputFlags) read(cmd *cobra.Command, paths []string) []check.Input {
	var documents []objfile.Document
	for d, err := range objfile.Read(paths, cmd.InOrStdin()) {
		if err != nil {
			f.complain(cmd, err)
		} else {
			documents = append(documents, d)
		}
	}
	return check.Prepare(f.app, documents, f.by.Namespace)
}

// offline returns a checker in which the files stand in for the cluster.
func (f *inputFlags) offline(cmd *cobra.Command, inputs []check.Input) (*check.Checker, error) {
	options := check.Options{AppNamespace: f.namespace, Ignored: f.ignored, Objects: check.Objects(slices.Concat(f.read(cmd, f.with), inputs))}
	if f.logLevel != "" { // otherwise each failure would be told twice
		options.Log = f.log
	}
	checker, err := check.New(f.app, options)
	if err != nil {
		return nil, badInput(err)
	}
	if err := checker.Policy.BrokenModes(); err != nil {
		f.complain(cmd, err)
	}
	for _, ignored := range checker.Policy.Ignored() {
		fmt.Fprintln(cmd.ErrOrStderr(), "warning:", redact.Line(ignored.String()))
	}
	return checker, nil
}

func (f *inputFlags) complain(cmd *cobra.Command, err error) {
	f.unreadable = append(f.unreadable, err)
	fmt.Fprintln(cmd.ErrOrStderr(), redact.Line(err.Error()))
}
