import java.sql.DriverManager;

/** The driver unpacks its native library under a new name in each run. */
public class Catch {
    public static void main(String[] arguments) throws Exception {
        try (var database = DriverManager.getConnection("jdbc:sqlite:catch.db");
                var statement = database.createStatement()) {
            statement.execute("create table fish (name text, weight integer)");
            statement.execute("insert into fish values ('cod', 4), ('ling', 9), ('cod', 7)");
            var rows = statement.executeQuery("select name, sum(weight) from fish group by name");
            while (rows.next()) System.out.println(rows.getString(1) + " " + rows.getInt(2));
        }
    }
}
