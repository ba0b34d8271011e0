package cli

import (
	"bufio"
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/pintle-dev/pintle/internal/admission"
	"github.com/pintle-dev/pintle/internal/check"
	"github.com/pintle-dev/pintle/internal/objfile"
	"github.com/pintle-dev/pintle/internal/redact"
	"github.com/pintle-dev/pintle/internal/term"
)

type checkFlags struct {
	*globals
	by     check.Requester
	with   []string
	output string

	unreadable int
}

func checkCommand(g *globals) *cobra.Command {
	f := &checkFlags{globals: g}
	cmd := &cobra.Command{
		Use:   "check PATH...",
		Short: "Run the rules over files, folders or -, with no cluster",
		Long: "Run the rules over files, folders or standard input (-), with no cluster.\n" +
			"Exits 0 when all is allowed, 1 on a denial, and 2 on bad input.",
		Example: "  " + g.app.Name + " check -n shop manifests/\n  helm template . | " + g.app.Name + " check -o json -",
		Args:    cobra.MinimumNArgs(1),
		RunE:    f.run,
	}
	flags := cmd.Flags()
	flags.StringVarP(&f.by.Namespace, "namespace", "n", "default", "the namespace of objects that name none")
	flags.StringVarP(&f.output, "output", "o", "text", "text or json")
	flags.StringVar(&f.by.User.Username, "as", check.DefaultUser.Username, "the user who creates the objects")
	flags.StringSliceVar(&f.by.User.Groups, "as-group", check.DefaultUser.Groups, "that user's groups")
	flags.StringArrayVar(&f.with, "with", nil, "a file or folder of objects that rules can read, but that are not checked")
	return cmd
}

func (f *checkFlags) run(cmd *cobra.Command, paths []string) error {
	if f.output != "text" && f.output != "json" {
		return badInput(fmt.Errorf("--output is text or json, not %q", f.output))
	}
	if len(validation.IsDNS1123Label(f.by.Namespace)) > 0 {
		return badInput(fmt.Errorf("--namespace %q is not a valid namespace name", f.by.Namespace))
	}
	documents, surrounding := f.read(cmd, paths), f.read(cmd, f.with)
	if len(documents) == 0 && f.unreadable == 0 {
		fmt.Fprintln(cmd.ErrOrStderr(), "warning: the input holds no objects")
	}
	options := check.Options{AppNamespace: f.namespace, Ignored: f.ignored}
	if f.logLevel != "" { // otherwise each failure would be told twice
		options.Log = f.log
	}
	options.Objects = check.AllStored(f.app, slices.Concat(surrounding, documents), f.by.Namespace)
	checker, err := check.New(f.app, options)
	if err != nil {
		return badInput(err)
	}
	defer checker.Close()

	out := bufio.NewWriter(cmd.OutOrStdout())
	printer := term.NewPrinter(cmd.OutOrStdout())
	counts := map[admission.Outcome]int{}
	for _, d := range documents {
		if err := cmd.Context().Err(); err != nil {
			return errors.Join(err, out.Flush())
		}
		report, err := checker.Document(cmd.Context(), d, f.by)
		if err != nil {
			f.complain(cmd, err)
			continue
		}
		counts[report.Outcome()]++
		if f.output == "text" {
			report.Print(printer)
		} else if err := report.WriteJSON(out); err != nil {
			return err
		}
	}
	if err := out.Flush(); err != nil {
		return err
	}
	if f.output == "text" {
		fmt.Fprintf(cmd.ErrOrStderr(), "Objects: %d pass, %d fail, %d unreadable.\n", counts[admission.Allowed]+counts[admission.Changed], counts[admission.Denied], f.unreadable)
	}
	switch {
	case f.unreadable > 0:
		return exitError{code: exitBadInput}
	case counts[admission.Denied] > 0:
		return exitError{code: exitFailure}
	}
	return nil
}

func (f *checkFlags) read(cmd *cobra.Command, paths []string) []objfile.Document {
	var documents []objfile.Document
	for d, err := range objfile.Read(paths, cmd.InOrStdin()) {
		if err != nil {
			f.complain(cmd, err)
		} else {
			documents = append(documents, d)
		}
	}
	return documents
}

func (f *checkFlags) complain(cmd *cobra.Command, err error) {
	f.unreadable++
	fmt.Fprintln(cmd.ErrOrStderr(), redact.Line(err.Error()))
}
