import java.io.*;

/** Copies a file, one line at a time. */
public class Copy {
    public static void main(String[] args) throws IOException {
        try (var in = new BufferedReader(new FileReader(args[0])); var out = new FileWriter(args[1])) {
            for (String line; (line = in.readLine()) != null; out.flush()) {
                out.write(line + "\n");
            }
        }
    }
}
