package hub

import (
	"context"
	"crypto/sha1"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"hash"
	"io"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/baton-serving/baton/internal/hf/text"
)

const parallelFiles = 4

// download brings one commit into the cache.
type download struct {
	client   *client
	cache    repoCache
	listing  listing
	progress Progress
	check    func(dir string) error
}

// run fetches the files that Baton reads, and only then points the revision at them.
func (d *download) run(ctx context.Context, revision string, withWeights bool) error {
	if isAdapter(func(name string) bool { return d.listing.files[name] }, withWeights) {
		if d.listing.files[adapterConfigFile] {
			_ = d.fetch(ctx, adapterConfigFile) // it only adds the base model's name
		}
		return adapterError(d.cache.snapshot(d.listing.commit))
	}
	if err := d.fetchSmallFiles(ctx); err != nil {
		return err
	}
	if withWeights {
		if err := d.fetchWeights(ctx); err != nil {
			return err
		}
	} else if _, err := d.cache.find(revision, true); err == nil {
		return nil // Those who cannot reach the hub keep the commit that has weights.
	}
	return d.cache.setRef(revision, d.listing.commit)
}

// fetchSmallFiles fetches and checks all but the weights.
func (d *download) fetchSmallFiles(ctx context.Context) error {
	absent := func(name string) bool { return !d.listing.files[name] }
	if absent(configFile) {
		return fmt.Errorf("it has no %s", configFile)
	}
	optional := slices.DeleteFunc(slices.Concat(text.FileNames(), sideFiles()), func(name string) bool {
		return absent(name) || slices.Contains(requiredFiles(), name)
	})
	if err := d.fetchAll(ctx, optional); err != nil {
		return err
	}
	if err := d.fetchAll(ctx, slices.DeleteFunc(requiredFiles(), absent)); err != nil {
		return err
	}
	// The check goes first: if the model cannot run anyway, a missing tokenizer is beside the point.
	if d.check != nil {
		if err := d.check(d.cache.snapshot(d.listing.commit)); err != nil {
			return err
		}
	}
	if i := slices.IndexFunc(requiredFiles(), absent); i >= 0 {
		return fmt.Errorf("it has no %s", requiredFiles()[i])
	}
	return nil
}

func (d *download) fetchWeights(ctx context.Context) error {
	if d.listing.files[weightsFile] {
		return d.fetchAll(ctx, []string{weightsFile})
	}
	if !d.listing.files[indexFile] {
		for _, name := range slices.Sorted(maps.Keys(d.listing.files)) {
			if strings.HasSuffix(name, ".safetensors") {
				return fmt.Errorf("it has neither %s nor %s: if %q holds all the weights, download the model and give that file the first name",
					weightsFile, indexFile, name)
			}
		}
		return fmt.Errorf("it has neither %s nor %s, and only safetensors weights are supported", weightsFile, indexFile)
	}
	shards, err := readShardNames(d.cache.snapshot(d.listing.commit))
	if err != nil {
		return err
	}
	return d.fetchAll(ctx, shards)
}

func (d *download) fetchAll(ctx context.Context, names []string) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(parallelFiles)
	for _, name := range names {
		group.Go(func() error {
			if err := d.fetch(ctx, name); err != nil {
				return fmt.Errorf("download %s: %w", name, err)
			}
			return nil
		})
	}
	return group.Wait()
}

func (d *download) fetch(ctx context.Context, name string) error {
	if exists(filepath.Join(d.cache.snapshot(d.listing.commit), name)) {
		return nil
	}
	f, err := d.client.stat(ctx, d.listing.commit, name)
	if err != nil {
		return err
	}
	blob := d.cache.path("blobs", f.hash)
	partial, announced := blob+".incomplete", false
	unlock, err := d.cache.lock(ctx, f.hash, func() {
		if info, err := os.Stat(partial); err == nil {
			announced = true
			d.report(f, info.Size(), false)
		}
	})
	if err != nil {
		return err
	}
	defer unlock()
	if !exists(blob) {
		if err := d.fetchBlob(ctx, f, partial); err != nil {
			return err
		}
		if err := os.Rename(partial, blob); err != nil {
			return err
		}
		announced = true
	}
	if announced {
		d.report(f, f.size, true)
	}
	return d.cache.link(d.listing.commit, name, f.hash)
}

func (d *download) report(f remoteFile, have int64, done bool) {
	if d.progress != nil {
		d.progress.Update(FileProgress{Name: f.name, Bytes: have, Size: f.size, Done: done})
	}
}

// fetchBlob completes the file at path, and checks it.
func (d *download) fetchBlob(ctx context.Context, f remoteFile, path string) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o777); err != nil {
		return err
	}
	file, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE|os.O_APPEND, 0o666)
	if err != nil {
		return err
	}
	defer file.Close()
	b := &partialBlob{download: d, remote: f, file: file, sum: newChecksum(f)}
	if b.have, err = io.Copy(b.sum, file); err != nil {
		return err
	}
	// The second round starts from nothing: what an earlier run left may have been damaged.
	for range 2 {
		err := retry(ctx, func() (int64, error) {
			err := b.resume(ctx)
			return b.have, err
		})
		if err != nil {
			return err
		}
		if hex.EncodeToString(b.sum.Sum(nil)) == f.hash {
			return file.Sync()
		}
		if err := b.restart(); err != nil {
			return err
		}
	}
	return errors.New("its checksum is wrong, twice over")
}

func newChecksum(f remoteFile) hash.Hash {
	if len(f.hash) == 2*sha256.Size {
		return sha256.New()
	}
	sum := sha1.New()
	fmt.Fprintf(sum, "blob %d\x00", f.size)
	return sum
}

// partialBlob is a file that is being downloaded, with the checksum of what it holds.
type partialBlob struct {
	*download
	remote remoteFile
	file   *os.File
	sum    hash.Hash
	have   int64
}

func (b *partialBlob) restart() error {
	b.sum, b.have = newChecksum(b.remote), 0
	return b.file.Truncate(0)
}

func (b *partialBlob) resume(ctx context.Context) error {
	if b.have >= b.remote.size {
		return nil
	}
	return b.client.do(ctx, http.MethodGet, b.remote.path, b.have, func(resp *http.Response, body io.Reader) error {
		if resp.StatusCode != http.StatusPartialContent { // A server may ignore the range.
			if err := b.restart(); err != nil {
				return err
			}
		}
		_, err := io.CopyN(b, body, b.remote.size-b.have)
		if errors.Is(err, io.EOF) {
			return transientError{io.ErrUnexpectedEOF}
		}
		return err
	})
}

func (b *partialBlob) Write(p []byte) (int, error) {
	n, err := b.file.Write(p)
	b.sum.Write(p[:n])
	b.have += int64(n)
	b.report(b.remote, b.have, false)
	return n, err
}
