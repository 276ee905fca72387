import java.io.Closeable;
import java.io.FileInputStream;
import java.io.FileOutputStream;
import java.io.IOException;
import java.io.RandomAccessFile;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.Callable;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;

/** Shares files among the threads of one process. threads.py does the same. */
public class Threads {
    static final List<String> MODES = List.of("SHR", "OLD");

    public static void main(String[] args) throws Exception {
        ExecutorService pool = Executors.newCachedThreadPool();
        try {
            matrix(pool);
            List<Callable<Void>> tasks = new ArrayList<>();
            "abcdefgh".chars().forEach(letter -> tasks.add(() -> work(letter)));
            for (Future<Void> result : pool.invokeAll(tasks)) {
                result.get();
            }
        } finally {
            pool.shutdown();
        }
    }

    static Closeable open(String name, String mode) throws IOException {
        return mode.equals("SHR") ? new FileInputStream(name) : new FileOutputStream(name, true);
    }

    /** Opens a file from two threads in each pair of modes, a line of input apart. */
    static void matrix(ExecutorService pool) throws Exception {
        for (String held : MODES) {
            for (String wanted : MODES) {
                String name = held + "-" + wanted;
                CountDownLatch finish = new CountDownLatch(1);
                Future<Void> second;
                try (Closeable first = open(name, held)) {
                    second = pool.submit(() -> {
                        try (Closeable file = open(name, wanted)) {
                            finish.await();
                        }
                        return null;
                    });
                    System.in.read();
                }
                finish.countDown();
                second.get();
            }
        }
    }

    static Void work(int letter) throws IOException {
        for (int i = 0; i < 50; i++) {
            try (RandomAccessFile file = new RandomAccessFile("counter", "rw")) {
                int n = Integer.parseInt(file.readLine());
                file.seek(0);
                file.writeBytes(Integer.toString(n + 1));
            }
        }
        for (int i = 0; i < 10; i++) {
            try (FileOutputStream file = new FileOutputStream("records", true)) {
                for (int j = 0; j < 10; j++) {
                    file.write(letter);
                }
                file.write('\n');
            }
        }
        return null;
    }
}
