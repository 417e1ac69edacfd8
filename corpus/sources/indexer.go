// Goroutines write, read back, decode and sort records: allocation, scheduling and file calls.
package main

import (
	"encoding/json"
	"fmt"
	"os"
	"sort"
)

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func index(worker int, totals chan<- int) {
	path, total := fmt.Sprint("records", worker), 0
	file, err := os.Create(path)
	check(err)
	for round := 0; round < 200; round++ {
		records := make([]string, 1000)
		for i := range records {
			records[i] = fmt.Sprint((i*7919 + round) % 10007)
		}
		text, err := json.Marshal(records)
		check(err)
		_, err = file.WriteAt(text, 0)
		check(err)
		_, err = file.ReadAt(text, 0)
		check(err)
		check(json.Unmarshal(text, &records))
		sort.Strings(records)
		total += len(records[500])
	}
	totals <- total
}

func main() {
	totals := make(chan int)
	for worker := 0; worker < 4; worker++ {
		go index(worker, totals)
	}
	fmt.Println(<-totals + <-totals + <-totals + <-totals)
}
