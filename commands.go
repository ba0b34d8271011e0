package pintle

import (
	"context"
	"os"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"k8s.io/client-go/rest"

	"github.com/pintle-dev/pintle/internal/cli"
)

// Flags returns the flags that every command of the app takes. Each can also be set as PINTLE_<FLAG>.
func (a *App) Flags() *pflag.FlagSet { return a.declared().Command.PersistentFlags() }

// AddCommand adds the app's own commands to those of [App.Main].
func (a *App) AddCommand(commands ...*cobra.Command) { a.declared().Command.AddCommand(commands...) }

// ClusterFlags adds --kubeconfig and --context to one of the app's own commands. The function
// that it returns loads that cluster, or the current one, as kubectl does.
func ClusterFlags(flags *pflag.FlagSet) func() (*rest.Config, error) { return cli.ClusterFlags(flags) }

// Setup puts off declarations that depend on flags. f is called once, after the
// flags are parsed and before anything runs.
func (a *App) Setup(f func() error) { a.declared().Setups = append(a.declared().Setups, f) }

// Main runs the command that the program's arguments name, and exits.
func (a *App) Main() {
	os.Exit(cli.Main(context.Background(), a.declared(), os.Args[1:]))
}
