package main

import (
	"bytes"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
)

// One platform, because each further one compiles all of client-go again.
const platform = "--platform=linux/" + runtime.GOARCH

func TestBuildPinsTheImageInEveryForm(t *testing.T) {
	t.Parallel()
	pintle, dir := newModule(t)
	pinned := strings.TrimSpace(run(t, dir, nil, pintle, "build", "--image", "localhost/team/shop", platform, "--replicas", "3"))
	_, digest, _ := strings.Cut(pinned, "@")
	if !strings.HasPrefix(digest, "sha256:") {
		t.Fatalf("build printed %q", pinned)
	}
	for _, result := range []string{"image.tar", "yaml", "kustomize", "helm"} {
		found := false
		err := filepath.WalkDir(filepath.Join(dir, "dist", result), func(path string, entry fs.DirEntry, err error) error {
			found = found || err == nil && !entry.IsDir() && bytes.Contains(must(os.ReadFile(path)), []byte(digest))
			return err
		})
		if err != nil || !found {
			t.Errorf("%s does not hold %s: %v", result, digest, err)
		}
	}
	if text := string(must(os.ReadFile(filepath.Join(dir, "dist/yaml/shop.yaml")))); !strings.Contains(text, "image: "+pinned+"\n") || !strings.Contains(text, "replicas: 3") {
		t.Errorf("the manifests lack the image or the replicas:\n%s", text)
	}
}
