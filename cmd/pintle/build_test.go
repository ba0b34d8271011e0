package main

import (
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/v1/remote"

	"github.com/pintle-dev/pintle/internal/testenv"
)

// One platform, because each further one compiles all of client-go again.
const platform = "--platform=linux/" + runtime.GOARCH

func TestBuildDeployAndList(t *testing.T) {
	t.Parallel()
	pintle, dir := newModule(t)
	repository := testenv.Registry(t) + "/team/shop"

	pinned := strings.TrimSpace(run(t, dir, nil, pintle, "build", "--image", repository, platform, "--replicas", "3"))
	_, digest, _ := strings.Cut(pinned, "@")
	if !strings.HasPrefix(digest, "sha256:") {
		t.Fatalf("build printed %q", pinned)
	}
	for _, result := range []string{"image.tar", "yaml", "kustomize", "helm"} {
		run(t, dir, nil, "grep", "-rq", digest, filepath.Join("dist", result))
	}
	if text := string(must(os.ReadFile(filepath.Join(dir, "dist/yaml/shop.yaml")))); !strings.Contains(text, "image: "+pinned+"\n") || !strings.Contains(text, "replicas: 3") {
		t.Errorf("the manifests lack the image or the replicas:\n%s", text)
	}
	pushed := func() bool {
		_, err := remote.Head(must(name.ParseReference(pinned)))
		return err == nil
	}

	c := testenv.Fresh(t)
	env := []string{"KUBECONFIG=" + c.Kubeconfig}
	if out := run(t, dir, env, pintle, "deploy", "--image", repository, platform, "--diff", "--dry-run"); !strings.Contains(out, pinned) || pushed() {
		t.Errorf("pushed: %v; the dry run printed:\n%s", pushed(), out)
	}

	// This cluster has no kubelet.
	deploy := start(t, dir, nil, pintle, "deploy", "--image", repository, platform, "--kubeconfig", c.Kubeconfig, "--yes", "--timeout", "3s")
	deploy.expect(`Pushed ` + regexp.QuoteMeta(pinned))
	deploy.expect(`not .*ready`)
	if deploy.cmd.Wait() == nil || !pushed() {
		t.Errorf("deploy ended with %v; pushed: %v", deploy.cmd.ProcessState, pushed())
	}

	run(t, dir, env, testenv.Tool(t, "kubectl"), "apply", "--server-side", "--force-conflicts", "--cache-dir", t.TempDir(), "-f", "dist/yaml")
	want := regexp.MustCompile(`\nshop +base +true +\S+ +0/3 +2 +` + regexp.QuoteMeta(pinned) + `\n\z`)
	if out := run(t, "/", env, pintle, "list"); !want.MatchString(out) {
		t.Errorf("list printed:\n%s", out)
	}
	if out := run(t, "/", env, pintle, "list", "-o", "json"); !strings.HasPrefix(out, `{"app":"shop",`) {
		t.Errorf("list printed:\n%s", out)
	}
	run(t, dir, env, pintle, "undeploy", "--yes")
	if out := run(t, "/", env, pintle, "list"); out != "" {
		t.Errorf("after undeploy, list printed:\n%s", out)
	}
}
