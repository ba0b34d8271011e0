package secrets

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/pintle-dev/pintle/bench/harness"
)

// vault is a server in development mode, whose audit log counts the calls.
type vault struct {
	url, audit string
	client     *http.Client
}

func startVault(ctx context.Context, lab *harness.Lab, keys int) (*vault, error) {
	program, err := exec.LookPath("vault")
	if err != nil {
		program, _ = filepath.Abs(".cache/vault/bin/vault")
		if _, err := os.Stat(program); err != nil {
			lab.Logf("installing Vault")
			install := exec.CommandContext(ctx, "micromamba", "create", "-qy", "--override-channels", "-c", "conda-forge", "-p", filepath.Dir(filepath.Dir(program)), "vault")
			if out, err := install.CombinedOutput(); err != nil {
				return nil, fmt.Errorf("put vault or micromamba on the PATH: %w\n%s", err, out)
			}
		}
	}
	address, err := harness.FreeAddress()
	if err != nil {
		return nil, err
	}
	v := &vault{url: "http://" + address, audit: filepath.Join(lab.Dir, "audit.log"), client: &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: concurrency}}}
	process, err := lab.Start("vault", exec.Command(program, "server", "-dev", "-dev-no-store-token", "-dev-root-token-id=root", "-dev-listen-address="+address))
	if err != nil {
		return nil, err
	}
	put := func(i int) error {
		_, err := v.call(ctx, "root", "POST", "secret/data/"+nameOf(i), fmt.Sprintf(`{"data":{"user":"app","password":%q}}`, passwordOf(i)))
		return err
	}
	if err := process.Await(ctx, time.Minute, func() error { return put(0) }); err != nil {
		return nil, err
	}
	err = each(keys, put)
	for _, step := range [][2]string{
		{"sys/policies/acl/reader", `{"policy":"path \"secret/data/*\" { capabilities = [\"read\"] }"}`},
		{"sys/auth/approle", `{"type":"approle"}`},
		{"auth/approle/role/bench", `{"role_id":"bench","token_policies":"reader","token_ttl":"30m"}`},
		{"auth/approle/role/bench/custom-secret-id", `{"secret_id":"bench"}`},
		{"sys/audit/file", fmt.Sprintf(`{"type":"file","options":{"file_path":%q}}`, v.audit)},
	} {
		_, stepErr := v.call(ctx, "root", "POST", step[0], step[1])
		err = errors.Join(err, stepErr)
	}
	return v, err
}

func (v *vault) call(ctx context.Context, token, method, path, body string) ([]byte, error) {
	request, err := http.NewRequestWithContext(ctx, method, v.url+"/v1/"+path, strings.NewReader(body))
	if err != nil {
		return nil, err
	}
	request.Header.Set("X-Vault-Token", token)
	reply, err := v.client.Do(request)
	if err != nil {
		return nil, err
	}
	defer reply.Body.Close()
	text, err := io.ReadAll(reply.Body)
	if reply.StatusCode/100 != 2 {
		return nil, fmt.Errorf("%s %s: %s: %s", method, path, reply.Status, text)
	}
	return text, err
}

func (v *vault) calls() (int, error) {
	log, err := os.ReadFile(v.audit)
	return bytes.Count(log, []byte(`"type":"request"`)), err
}
