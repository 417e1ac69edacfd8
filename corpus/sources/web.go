// An HTTP server whose handler allocates, hashes and uses several goroutines.
package main

import (
	"context"
	"crypto/sha256"
	"fmt"
	"net/http"
	"os"
	"os/signal"
	"strings"
	"sync/atomic"
	"syscall"
)

func main() {
	var served atomic.Int64
	http.HandleFunc("/count", func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprintln(w, served.Load())
	})
	http.HandleFunc("/", func(w http.ResponseWriter, r *http.Request) {
		digest := make(chan [32]byte)
		go func() { digest <- sha256.Sum256([]byte(strings.Repeat(r.URL.Path, 2000))) }()
		served.Add(1)
		fmt.Fprintf(w, "%x\n", <-digest)
	})
	stopped, _ := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	server := &http.Server{Addr: "127.0.0.1:" + os.Args[1]}
	go server.ListenAndServe()
	<-stopped.Done()
	server.Shutdown(context.Background())
}
