// Answers each line with how far goroutines that never yield had counted. The Go runtime must
// preempt them by signals, to collect garbage and to let this one run.
package main

import (
	"bufio"
	"fmt"
	"math/rand"
	"net"
	"os"
	"runtime"
	"sync/atomic"
	"time"
)

func race() uint64 {
	var stop atomic.Bool
	counts := make(chan uint64)
	for i := 0; i < 3; i++ {
		go func() {
			count := uint64(0)
			for !stop.Load() {
				count++
			}
			counts <- count
		}()
	}
	time.Sleep(time.Millisecond)
	runtime.GC()
	stop.Store(true)
	return <-counts + 3*<-counts + 7*<-counts + uint64(rand.Uint32())
}

func main() {
	listener, err := net.Listen("tcp4", os.Args[1])
	if err != nil {
		panic(err)
	}
	client, err := listener.Accept()
	if err != nil {
		panic(err)
	}
	for lines := bufio.NewScanner(client); lines.Scan(); {
		fmt.Fprintln(client, race())
	}
}
